/* files.h: the guest's file service, which wire/files.h talks to. */
#pragma once

#include "base/err.h"

struct file_service {
	const char *workspace; /* the working tree, as commands see it */
	/* The upper layer of the workspace's overlay, where all changes land, so that finding them costs no
	 * scan of the tree. It may be the workspace itself when there is no overlay. */
	const char *upper;
	const char *baseline; /* a file of the service's own, which holds the last mark */
};

enum carry {
	CARRY_AS_IS,
	CARRY_OUT, /* the upper layer is about to be copied: notes which files have changed */
	CARRY_IN, /* it is such a copy: takes its inodes and their times for the marked ones */
};
/* Copies a baseline from one file to another. */
int baseline_carry(const char *from, const char *to, const char *upper, enum carry how, struct err *e);

/* Answers requests on fd, blocking, until the host closes it. */
void files_serve(const struct file_service *service, int fd);
