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
 * A branch with commits that the sandbox's HEAD lacks is kept at refs/wks-branches/<run>/<branch>.
 * The working tree at a model turn has the shape of a result, at refs/wks-turns/<run>/<turn>. Whatever only
 * reads a result takes "<run>/<turn>" in place of a run's id. */
#pragma once

#include "base/buf.h"
#include "base/progress.h"
#include "repo/oid.h"
#include "wire/files.h"

struct repo {
	char *root; /* the top of the working tree: absolute, with no symlink in it */
	char *prefix; /* from root to the starting folder; "" at the top */
};

/* Finds the working tree around dir without starting a process. Outside one, suggests git init. */
int repo_find(const char *dir, struct repo *out, struct err *e);
void repo_free(struct repo *r);
/* The index file that git would commit now: GIT_INDEX_FILE, as in a hook, or else the repo's own. */
char *repo_index(const char *root, struct err *e);
/* Unsets the variables that git gives a hook, which would point every child's git at one commit in the
 * making. */
void repo_leave_hook(void);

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
	const struct strv
		*inputs; /* files whose changes are counted in mirror_facts (glob_covers); or NULL */
	/* It will be synced again and again before a command runs, and nothing changes the workspace
	 * meanwhile. So it follows the host with inotify, and those syncs look at what changed and nothing
	 * else. */
	bool watch;
	bool aside; /* guest_root is not the workspace, so the guest's changes to it are not followed */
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
/* With `watch`: readable when the host may have changed, else -1; and whether it did, in a way that a sync
 * would send. */
int mirror_watch_fd(const struct mirror *m);
bool mirror_notice(struct mirror *m);
void mirror_include(struct mirror *m, const struct strv *include); /* replaces that option */
/* From now on a sync ends with what a commit of this index file would hold, and the included files, in place
 * of the working tree. Submodules are at their staged commits. index may be NULL. */
void mirror_stage(struct mirror *m, const char *index);
/* The files that the last such sync could not take from the working tree. */
const struct strv *mirror_checked_out(const struct mirror *m) NEVER_NULL;
/* A file that was written just before a sync may change again and keep its times, so the next sync sends it
 * anew. This syncs once more if there is such a file, so that a template's clones need not. */
int mirror_settle(struct mirror *m, struct files *guest, struct err *e);
/* Notes what the guest has changed, as a set-up may, so that the next sync, or a clone's first, sends it
 * anew. */
int mirror_doubt(struct mirror *m, struct files *guest, struct err *e);

/* For a live run: carries in the user's edits since the base, which then includes them. A file that both
 * sides changed is merged if that is clean, and otherwise stays as the run has it.
 * It starts with mirror_collect(), and another must follow, since the saved result has the old base. */
int mirror_update(struct mirror *m, struct files *guest, const char *run_id, uint64_t limit,
		  struct strv *sent, struct strv *conflicts, struct err *e);
/* After a sync: makes the workspace and its HEAD what an earlier run left, and the base what that run started
 * from, so that this run's result holds the work of both. If that run has no result, nothing changes.
 * branch is the one that it started on, or "". */
int mirror_continue(struct mirror *m, struct files *guest, const char *run_id, const char *branch,
		    struct err *e);
/* After a sync: makes the workspace, its HEAD and the base what an earlier run started from. Returns 1 if
 * only `head` is known of that. A submodule in which that run changed nothing stays as it is. */
int mirror_rewind(struct mirror *m, struct files *guest, const char *run_id, const char *head,
		  const char *branch, struct err *e);
/* Writes all that collect and update need into the folder dir. mirror_resume() reads it from options->saved,
 * which it does not need afterwards, and is ready with no sync, however the user's repo has moved on, and in
 * later releases. */
int mirror_suspend(struct mirror *m, const char *dir, struct err *e);
struct mirror *mirror_resume(const struct mirror_options *options, struct err *e);
/* Keeps the same, at far less cost, in the mirror's own scratch folder; call it whenever the base may have
 * moved. Returns 1 if it had. mirror_rescue() takes such a folder as options->saved, and needs the user's
 * repo to have the objects that it had then. */
int mirror_note_base(struct mirror *m, struct err *e);
struct mirror *mirror_rescue(const struct mirror_options *options, struct err *e);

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
	uint64_t inputs_changed; /* grows with each sync that sent or removed one of the inputs */
	bool has_refs; /* it may have made a ref in the user's repository */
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
/* From now on a collect, or the saving of a turn, gives -ECANCELED once fd is readable. Either does so too
 * when git has been at it for MIRROR_GIT_MINUTES. */
enum { MIRROR_GIT_MINUTES = 30 };
void mirror_cancel_on(struct mirror *m, int fd);
/* From now on a collect notes its result in the mirror's folder, just before it makes that the run's. */
void mirror_expect_end(struct mirror *m);
/* Whether such a collect, in the folder `scratch`, got to its end. Then it fills *out. */
bool mirror_has_ended(const char *scratch, const char *root, const char *run_id, struct change_count *out);
/* Whether a collect has saved a new result since the last call. */
bool mirror_take_news(struct mirror *m);
/* Saves the workspace as it is now under a turn's ref, and leaves the run's result alone. It makes no notes.
 * If no file's name, size, mode or time has changed since the last call, it only makes the ref. */
int mirror_save_turn(struct mirror *m, struct files *guest, const char *run_id, unsigned turn, uint64_t limit,
		     struct oid_text *commit, struct err *e);
