/* files_request.h: what the parts of the file service share. */
#pragma once

#include "base/fs.h"
#include "guest/files.h"
#include "wire/records.h"

struct loan;

struct request {
	const struct file_service *service;
	struct records *stream;
	const char *root_path;
	int root; /* all paths are beneath this folder */
	const struct files_owner *owner; /* of what is stored; NULL: root's */
	struct strv words;
	struct loan *loans;
	uint64_t ticks, flushes_seen;
	struct err e;
};

/* One name in a folder. */
struct node {
	char *name;
	mode_t mode;
	uint64_t inode, size;
	int64_t mtime, ctime;
};

struct folder {
	struct node *nodes; /* sorted by name */
	size_t n, cap;
	/* 0 for a folder that merges with its namesake in the lower layers. Otherwise it stands for what the
	 * overlay shows there instead: nothing, or a folder of another name. */
	uint64_t cover;
};

static inline bool errno_is_absence(int code)
{
	return code == -ENOENT || code == -ENOTDIR || code == -ELOOP || code == -ENAMETOOLONG;
}

struct node node_from_stat(const struct stat *st);
bool within_git(const char *path);
/* Whether path lies strictly beneath the folder dir. */
bool path_beneath(const char *path, const char *dir);

/* Without root, a file's mode can lock its owner out. This gives the owner access to path and the folders
 * above it, until loans_return(). */
void loan_take(struct request *q, const char *path);
int loans_return(struct request *q, int result); /* returns result, or else its own failure */
/* open_beneath() with a loan if need be. top is q->root or its upper layer, and "" is top itself. */
int request_open(struct request *q, int top, const char *path, int flags);
/* Follows no symlink. A path that is not there gets mode 0. */
int request_stat(struct request *q, int top, const char *path, struct node *out);

enum folder_detail {
	FOLDER_ALL,
	FOLDER_WITH_COVER,
	FOLDER_MATCHES, /* sub-folders, and the files that q->words cover */
};
/* Holds no descriptor afterwards, so a walk of any depth needs only one. Names that would make a path of
 * PATH_MAX or more are left out, and a folder that is gone is empty. */
int folder_read(struct request *q, int top, const char *path, enum folder_detail detail, struct folder *out);
uint64_t folder_cover(int fd);
void folder_free(struct folder *folder);
#define AUTO_FOLDER __attribute__((cleanup(folder_free)))
char *child_path(const char *dir, const char *name) NEVER_NULL;

/* Each fails with -ECANCELED once the host has lost interest. */
int answer_wanted(struct request *q);
int answer_go_on(struct request *q); /* between records: also shows now and then that we are alive */
int answer_node(struct request *q, const char *path, const struct node *node);
int answer_entry(struct request *q, enum entry_kind kind, const char *path, const struct node *node);

int serve_store(struct request *q);
int serve_mark_all(struct request *q);
int serve_mark(struct request *q);
int serve_changes(struct request *q);
int serve_tree(struct request *q);
