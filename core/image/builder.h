/* builder.h: the steps of an image build that run inside a sandbox. */
#pragma once

#include "base/progress.h"
#include "sandbox/sandbox.h"

/* Copies one of the builder's files to the host. */
int builder_fetch(struct sandbox *sb, const char *path, const char *dest, struct err *e);
/* Unpacks a kit (debian.h) and runs it. */
int builder_install(struct sandbox *sb, const char *kit, const struct progress *progress, struct err *e);
/* Writes what a command prints, up to the size of the builder's disk, to a file, and gives its digest. */
int builder_save(struct sandbox *sb, const char *const *argv, const char *dest, struct digest_text *id,
		 const struct progress *progress, struct err *e);
/* The same for the builder's root as a tar, without what wks put there. It needs no program of the image. */
int builder_export(struct sandbox *sb, const char *dest, struct digest_text *id,
		   const struct progress *progress, struct err *e);
