/* watch.h: how a mirror follows the host, shared by mirror*.c alone.
 *
 * A folder is watched before it is read, and the kernel queues an event before the writer's call returns.
 * So once the queue is drained, all that differs from the last look is at or beneath a noticed path.
 * Whatever cannot be judged path by path makes the watch `lost`, and the next sync a full one. */
#pragma once

#include "repo/mirror.h"

enum post_kind {
	POST_TREE, /* a folder of a working tree */
	POST_GIT_DIR,
	POST_REFS, /* a git folder's refs/ */
	POST_ALARM, /* any event loses the watch */
};

struct post {
	int wd;
	enum post_kind kind;
	char *path; /* of a POST_TREE, from the root: "", or a path and a slash. NULL: the post is gone */
	bool current; /* this full sync has asked for it */
};

/* A file of settings or rules. It may be missing, or lie behind symlinks, so events cannot vouch for it. */
struct stamp {
	char *path;
	struct signature seen;
};

struct watch {
	int fd; /* -1: inotify cannot serve this repo */
	bool lost;
	bool index_touched;
	bool index_changed; /* as bad as `lost`, but for a staged sync, which replaces every index anyway */
	struct post *posts; /* by wd */
	size_t post_count, post_cap;
	struct stamp *stamps;
	size_t stamp_count;
	struct stat root;
	/* Paths from the root. */
	struct strv noticed; /* not judged yet */
	struct strv changed; /* files for the next sync */
	struct strv linked; /* files with a second name, through which a write makes no event here */
	struct strv nested; /* untracked folders that look like repositories */
	struct strv ignored; /* sorted: what git has called so. A folder ends in a slash */
};

/* mirror_watch.c. Those that a full sync calls do nothing for NULL. */
struct watch *watch_new(void);
void watch_free(struct watch *w);
void watch_begin(struct watch *w, const struct mirror *m);
void watch_git_dirs(struct watch *w, const struct clone *c);
void watch_settings(struct watch *w, const struct mirror *m, const struct clone *c);
void watch_end(struct watch *w, const struct mirror *m);
/* Watches the folder at the absolute path `at`. Returns it opened, or NULL. */
DIR *watch_folder(struct watch *w, const char *at, enum post_kind kind, const char *path);
void watch_drain(struct watch *w, const struct mirror *m);

/* mirror_triage.c */
/* Watches each folder of c in which a file may matter. */
void watch_tree(struct watch *w, const struct mirror *m, const struct clone *c);
/* Brings `changed` and `lost` up to date. */
void watch_judge(struct watch *w, const struct mirror *m);
