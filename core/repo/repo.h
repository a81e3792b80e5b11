/* repo.h: the user's working tree into a sandbox, and the sandbox's changes back out.
 *
 * A run's result is a commit R at refs/wks/<run>:
 *   R's tree is the working tree as the run left it, without ignored files.
 *   R's first parent B holds the working tree as the run got it. B's parent, if any, is HEAD at that time.
 *   R's second parent, if any, is the sandbox's HEAD, when that moved.
 * So B..R is what the run changed. A submodule in which the run changed something has a result of the same
 * shape under the same ref in its own repository, and R's message has a trailer "Wks-Submodule: <path in
 * hex>" for each direct one. A gitlink in R is that submodule's HEAD as the run left it.
 * An untracked repository inside the working tree is treated like a submodule, but has no gitlink.
 * A branch with commits that the sandbox's HEAD lacks is kept at refs/wks-branches/<run>/<branch>. */
#pragma once

#include "base/buf.h"
#include "base/progress.h"
#include "wire/files.h"

struct repo {
	char *root; /* the top of the working tree: absolute, with no symlink in it */
	char *prefix; /* from root to the starting folder; "" at the top */
};

/* Finds the working tree around dir without starting a process. Outside one, suggests git init. */
int repo_find(const char *dir, struct repo *out, struct err *e);
void repo_free(struct repo *r);

/* The host's knowledge of what one sandbox's workspace holds. */
struct mirror;

struct mirror_options {
	const char *root; /* on the host */
	const char *guest_root;
	const char *scratch; /* an empty private folder that lives as long as the mirror */
	const char
		*saved; /* from mirror_save(), when the workspace is a template's clone; NULL: it is empty */
	const struct strv *include; /* ignored files to send all the same (glob_covers, from root) */
	const struct strv *exclude; /* untracked files to keep out */
	const struct progress *progress;
	/* If not NULL, rewrites each included file named .env, .env.* or *.env, at every sync, before it is
	 * sent. */
	void (*clean_dotenv)(void *ctx, const char *path, struct buf *text);
	void *ctx;
};

struct mirror *mirror_new(const struct mirror_options *options, struct err *e);
void mirror_free(struct mirror *m);

/* Makes the workspace a clone that `git status` and `git log` cannot tell from the user's, sending only
 * what it lacks, and marks it. That state is the base of the run. Writes nothing to the user's repo. */
int mirror_sync(struct mirror *m, struct files *guest, struct err *e);
/* Writes what the workspace holds into the folder dir, for the clones of a template. */
int mirror_save(const struct mirror *m, const char *dir, struct err *e);

/* As of the last sync; each is "" when there is none. They live until the next sync. */
struct mirror_facts {
	const char *head; /* the full id */
	const char *branch;
	const char *user_name, *user_email;
	/* The saved workspace has a file that is now ignored or excluded. It is hidden, but root can dig it
	 * up. */
	bool held_too_much;
	bool lost_commits; /* a collect had to leave the run's commits out */
};
struct mirror_facts mirror_facts(const struct mirror *m);

struct change_count {
	uint64_t files, insertions, deletions, commits;
};

/* Saves the run's result, reading at most `limit` bytes of it. With nothing changed it makes no ref,
 * writes nothing and starts no process, and the counts are zero. May be called again for a newer result. */
int mirror_collect(struct mirror *m, struct files *guest, const char *run_id, uint64_t limit,
		   struct change_count *out, struct err *e);
