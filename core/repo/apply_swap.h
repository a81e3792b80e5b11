/* apply_swap.h: changes many files of a working tree, all or none, and follows no symlink.
 * New files wait in a stage on the same file system. A journal in the git folder lists the renames, so that
 * the next swap_open() undoes a swap that was killed among them, and finishes one that was killed after. */
#pragma once

#include "repo/result.h"

/* Tells one state of a file from another. All zero: there is no file. */
struct stamp {
	char s[80];
};
struct stamp file_stamp(const struct stat *st);

struct swap {
	int root, home, lock, stage;
	char *home_path;
	char *stage_path; /* private; the caller may keep files of its own there */
	struct strv journal;
	struct strv *notes;
};

/* Fails with -EWOULDBLOCK while another process has one open. Call swap_close() whatever it returns. */
int swap_open(struct swap *s, const char *root, const char *git_dir, struct strv *notes, struct err *e);
/* These only plan. `seen` is how path must still look at the commit; `staged` is relative to the stage. */
void swap_remove(struct swap *s, const char *path, const struct stamp *seen);
int swap_write(struct swap *s, const char *path, const struct stamp *seen, const char *staged, struct err *e);
void swap_set_ref(struct swap *s, const char *repo, const char *ref, const char *id);
int swap_commit(struct swap *s, struct err *e);
void swap_close(struct swap *s);

/* Only undoes or finishes a swap that was killed. One that is at work is left alone. */
int swap_recover(const char *root, struct strv *notes, struct err *e);
/* Starts a process that does so at once, should this one die. End it with proc_end(). */
pid_t swap_guard(const char *root);

/* The folder that holds path, reached through no symlink, or a negative errno. */
int parent_open(int root, const char *path);
