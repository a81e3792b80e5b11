/* files.h: the host's side of the guest's file service, over one connected socket. Requests follow one
 * another, and each blocks until it is answered. All that comes back is hostile: a path is checked to be
 * plain (path_is_plain) and nothing more. After a failure of the connection every call fails. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/buf.h"

enum {
	FILES_ENTRIES_MAX = 4000000, /* in one answer */
	FILES_NAMES_MAX = 256 << 20, /* bytes in their paths */
	FILES_SILENCE_MS = 120000, /* how long the guest may say nothing, or take nothing */
};

enum entry_kind {
	ENTRY_FILE,
	ENTRY_LINK, /* the body is its target */
	ENTRY_DIR,
	ENTRY_GONE, /* nothing is there now, nor beneath it */
	ENTRY_FRESH_DIR, /* a folder made anew: only what is listed beneath it exists */
};

struct entry {
	enum entry_kind kind;
	mode_t mode; /* permission bits */
	int64_t mtime; /* nanoseconds since 1970 */
	uint64_t size; /* as stat() saw it; a body says for itself where it ends */
	const char *path; /* relative to the request's root */
};

struct files;
struct files *files_new(int fd); /* takes over fd */
void files_free(struct files *f);
/* From now on each wait for the guest adds one to *waiters while it lasts. */
void files_count_waits(struct files *f, atomic_uint *waiters);

/* Storing: begin, any number of entries, end. An entry replaces whatever is at its path, parents are made,
 * and no symlink beneath root is followed. All is owned by root's owner. ENTRY_DIR keeps what a folder
 * holds. ENTRY_GONE also removes the parents that it leaves empty, as git does, except within a .git. */
int files_store_begin(struct files *f, const char *root, struct err *e);
struct files_owner {
	uid_t uid;
	gid_t gid;
};
/* The same, but the entries, and what is missing of root, are that owner's. */
int files_store_begin_as(struct files *f, const char *root, struct files_owner owner, struct err *e);
/* files_store_end(), which keeps the failure if `result`, that of the entries, is one. */
int files_store_finish(struct files *f, int result, struct err *e);
int files_store_data(struct files *f, const struct entry *entry, const void *body, size_t len, struct err *e);
int files_store_fd(struct files *f, const struct entry *entry, int fd, struct err *e); /* to the end of fd */
/* Sets the time of what is at path, if anything is. */
int files_store_time(struct files *f, const char *path, int64_t mtime, struct err *e);
int files_store_end(struct files *f,
		    struct err *e); /* reports the first entry that the guest could not store */

/* A negative result stops the request, and is the request's result. entry lives for the call only. */
typedef int entry_fn(void *ctx, const struct entry *entry, struct err *e);

/* The workspace's changes since the last mark, without bodies, parents first, .git included. It may list a
 * file whose content is the same, and never misses one that differs. Sockets, FIFOs and devices count as
 * gone. A mark with paths moves the baseline for those paths alone; NULL moves it for all.
 * A file or symlink that took a folder's place comes without an entry for what the folder held. A path of
 * PATH_MAX bytes or more is left out. */
int files_mark(struct files *f, const struct strv *paths, struct err *e);
int files_changes(struct files *f, entry_fn *fn, void *ctx, struct err *e);
/* From now on files_changes() leaves out the paths for which `hides` is true; files_all_changes() does not.
 */
void files_hide(struct files *f, bool (*hides)(void *ctx, const char *path), void *ctx);
bool files_hides(const struct files *f, const char *path);
int files_all_changes(struct files *f, entry_fn *fn, void *ctx, struct err *e);

/* What is at each of the paths and beneath it, folders included, parents first, without bodies. */
int files_tree(struct files *f, const char *root, const struct strv *paths, entry_fn *fn, void *ctx,
	       struct err *e);

/* The files and symlinks beneath root that one of the globs covers (glob_covers), without bodies.
 * Folders named .git are searched only if root is inside one. */
int files_list(struct files *f, const char *root, const struct strv *globs, entry_fn *fn, void *ctx,
	       struct err *e);

/* Calls fn once for each path, in order, and fails if the guest answers for any other. A missing one is
 * ENTRY_GONE. Within fn the body can be read once, with either function; -EFBIG past limit. */
int files_fetch(struct files *f, const char *root, const struct strv *paths, entry_fn *fn, void *ctx,
		struct err *e);
int files_body_to_fd(struct files *f, int fd, uint64_t limit, uint64_t *size, struct err *e);
int files_body_to_buf(struct files *f, struct buf *out, size_t limit, struct err *e);
