/* mirror.h: the parts of a mirror, shared by mirror*.c alone.
 *
 * Objects are read and made in a "workshop": a private git folder in scratch that borrows the user's
 * objects and obeys none of the user's settings. So nothing reaches the user's repository before a result is
 * whole, and no program of the user's starts in a folder that holds the guest's files. */
#pragma once

#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"
#include "repo/index.h"
#include "repo/manifest.h"
#include "repo/repo.h"

/* What of one repository's objects the guest has. */
struct history {
	struct oids tips; /* these, and all that they reach */
	struct oids blobs;
	struct strv packs; /* file names, as we sent them */
	struct oid shallow; /* a digest of the boundary under which `tips` holds */
};

enum listing_kind { LISTING_REFS, LISTING_INDEX, LISTING_UNTRACKED, LISTING_COUNT };

/* One repository of the workspace: the top one, a submodule, or an untracked one inside another. */
struct clone {
	char *prefix; /* from the top of the workspace: "", or a path and a slash */
	struct history history;
	/* The rest is found anew by each sync. */
	uint32_t number, parent;
	bool is_submodule;
	char *top, *git_dir, *common_dir, *workshop; /* on the host */
	struct strv config; /* "key\nvalue", as git lists them */
	struct strv config_files, config_includes; /* that git read, and that it may; absolute or from top */
	struct index index; /* the guest's; kept only under a watch */
	struct listing *listings[LISTING_COUNT]; /* those under way */
	int64_t index_time; /* of the host's, from before it was listed */
	size_t id_len;
	bool partial;
	struct oid head;
	char *head_ref; /* NULL when detached */
	struct buf shallow, exclude, attributes, user_attributes;
	bool history_is_new; /* the guest's objects are replaced, not added to */
	struct strv new_packs; /* in the workshop, waiting to be sent */
	struct strv new_loose; /* the same, by their ids */
	struct oid base_tree; /* made by the first collect that needs it */
	bool has_result, has_branches; /* in the user's repository, from an earlier collect */
	struct oid turn_commit; /* from the last turn that was saved; none if the clone had no part in it */
	bool removed; /* by the run, as of the last collect */
	/* The workshop has objects that the user's repository may have dropped since; and has all that the
	 * base needs. */
	bool has_copies, copies_suffice;
};

struct workspace {
	struct clone **clones; /* parents first */
	size_t count;
	struct manifest files, git_files;
	struct watch *watch; /* the one under which it was read, or NULL */
};

struct mirror {
	char *root, *guest_root, *scratch, *saved;
	char *staged; /* see mirror_stage() */
	struct strv checked_out;
	struct strv include, exclude, inputs;
	uint64_t inputs_changed;
	const struct progress *progress;
	void (*clean_dotenv)(void *ctx, const char *path, struct buf *text);
	void *ctx;
	struct workspace held;
	struct watch *watch;
	bool aside, synced;
	bool held_too_much, has_refs, lost_commits; /* for mirror_facts() */
	int64_t sync_time;
	struct strv rebased; /* paths at which the base is not what the guest marked */
	char *earlier; /* the run that this one continues, while they have the same base */
	bool resumed; /* and has not yet looked for the run's result */
	bool rescued; /* so the guest has lost its mark, and lists all that differs from the template */
	bool has_news;
	int cancel; /* see mirror_cancel_on(); or -1 */
	bool ending; /* see mirror_expect_end() */
	/* mirror_note_base() has written the base, except for the paths in `edited`; and those as well. */
	bool base_noted, edits_noted;
	struct strv edited;
	struct oid turn_stamp; /* of the guest's changes, when a turn was last saved */
	struct oid_text head;
};

/* mirror.c */
struct clone *workspace_add(struct workspace *w, const char *prefix);
struct clone *workspace_find(const struct workspace *w, const char *prefix);
struct clone *workspace_owner(const struct workspace *w, const char *path);
void workspace_free(struct workspace *w);
void clone_free(struct clone *c);
/* Sends how `next` differs from `was`, and marks the workspace. */
int sync_store(const struct mirror *m, const struct workspace *was, struct workspace *next,
	       struct files *guest, struct err *e);
/* Notes that in m->held, where they were only a part of it. */
void replace_items(struct mirror *m, const struct manifest *was, struct workspace *now);
void history_free(struct history *h);
void mirror_note(const struct mirror *m, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* mirror_saved.c */
int mirror_load(struct mirror *m, struct err *e);
bool workspace_parse(const void *data, size_t len, struct workspace *out);
char *snapshot_path(const char *dir, uint64_t snapshot) NEVER_NULL;
/* A hard link where the file system allows one, and a copy elsewhere. */
int link_or_copy(const char *from, int dir, const char *name);

/* mirror_listing.c */
void listing_start(struct clone *c, enum listing_kind kind);
/* Starts it if need be, and waits. Fills the empty `out`, which the caller frees even after a failure. */
int listing_take(struct clone *c, enum listing_kind kind, struct buf *out, struct err *e);
void listings_drop(struct clone *c);

/* mirror_config.c */
int config_read(struct clone *c, struct err *e);
const char *config_get(const struct clone *c, const char *key); /* the last value, or NULL */
bool config_flag(const struct clone *c, const char *key, bool otherwise);
char *config_user_dir(void) NEVER_NULL;
/* The path that `key` names, or else that of `usual` in config_user_dir(). */
char *config_user_file(const struct clone *c, const char *key, const char *usual) NEVER_NULL;
bool config_has_filter(const struct clone *c, const char *name); /* NULL: any */
void config_for_guest(const struct mirror *m, const struct clone *c, struct buf *out);
void config_for_workshop(const struct clone *c, struct buf *out);
char *url_without_credentials(const char *url) NEVER_NULL;

/* mirror_workshop.c */
struct workshop {
	struct git git;
	struct strv env;
};
/* Makes a private git folder at dir. */
int workshop_make(const struct clone *c, const char *dir, struct err *e);
/* Sets w up to run git on the git folder dir, with an optional working tree. */
void workshop_enter(struct workshop *w, const char *dir, const char *tree);
void workshop_set(struct workshop *w, const char *name, const char *value);
void workshop_leave(struct workshop *w);
#define AUTO_WORKSHOP __attribute__((cleanup(workshop_leave)))
int workshop_id(const struct git *g, const char *const *args, const struct buf *input, struct oid *out,
		struct err *e);
/* Returns a file, at its start, that lists what `revs` (ID and ^ID lines) reach, and then `more`. */
int workshop_list(const struct workshop *w, const struct clone *c, const struct buf *revs,
		  const struct buf *more, struct err *e);
/* Returns a file, at its start, with a pack of what `revs` reach and the user's repository lacks. */
int workshop_pack_new(const struct workshop *w, const struct clone *c, const struct buf *revs, struct err *e);
int workshop_temporary(const struct workshop *w, struct err *e); /* an empty file with no name */

/* mirror_meta.c: the guest's .git. These add to next->git_files, and to c->history.tips. */
int meta_read_refs(struct workspace *next, struct clone *c, struct err *e);
int meta_read_state(const struct mirror *m, struct workspace *next, struct clone *c, struct err *e);
void meta_add_index(struct workspace *next, const struct clone *c, const struct index *x);
void meta_detach_head(struct workspace *next, struct clone *c, const struct oid *commit);

/* mirror_history.c: packs what c->history names and `had` (which may be NULL) does not. */
int history_pack(struct clone *c, const struct history *had, struct err *e);
int history_send(struct clone *c, struct files *guest, struct err *e);
/* After a sync: these pack more, for another history_send(). */
int history_add_tip(struct clone *c, const struct oid *commit, struct err *e);
int history_add_blobs(struct clone *c, const struct index *x, struct err *e);

/* mirror_staged.c: after a sync of the working tree, makes the workspace hold the index m->staged. */
int sync_staged(struct mirror *m, struct files *guest, struct err *e);

/* mirror_scan.c: adds c's working files and index to next, and the repositories inside it. */
int scan_clone(const struct mirror *m, struct workspace *next, struct clone *c, struct err *e);
/* The same for those of the paths that are c's, each tracked or known to be wanted, and for included files.
 */
int scan_paths(const struct mirror *m, struct workspace *next, struct clone *c, const struct strv *paths,
	       struct err *e);
/* Until when another change may leave the same times; and whether that was so when the sync began. */
int64_t recent_until(const struct signature *seen);
bool is_recent(const struct mirror *m, const struct signature *seen);
bool holds_blob(int fd, uint64_t size, const struct oid *id);
enum { DOTENV_MAX = 1 << 20 };
bool is_dotenv(const char *path); /* by its name */
int item_send(const struct mirror *m, struct item *item, int root, struct files *guest, struct err *e);

/* What a run did to one clone, while it is collected. */
struct harvest {
	struct mirror *mirror;
	struct clone *clone;
	struct files *guest;
	char *guest_top, *dir; /* dir is a folder in the workshop for this collect */
	uint64_t limit, *left; /* bytes that may be read: in all, and still */
	struct strv written; /* files and links, sorted */
	struct strv removed; /* of the base */
	struct strv git_changes; /* from the top of .git */
	struct index index; /* the guest's, if it changed */
	struct oid head;
	struct strv branches; /* "ID NAME" of those with commits that head lacks */
	struct index committed; /* how head differs from the base's HEAD; mode 0 is a deletion */
	const char *turn_ref; /* NULL when the run's result is collected */
	bool saved, gone; /* gone: a submodule whose folder the run removed */
};

/* mirror_commits.c: fills head, branches and committed. Only a broken connection is a failure. */
int commits_fetch(struct harvest *h, struct err *e);
int commits_fetch_index(struct harvest *h, struct err *e);

/* mirror_stage.c */
/* Fetches paths beneath the guest's folder `from` into dir, and takes out of the list what did not come. */
int stage_fetch(struct harvest *h, const char *from, struct strv *paths, const char *dir, bool links,
		struct err *e);
/* Takes the ignored ones out of a sorted list of new paths. */
int stage_drop_ignored(struct harvest *h, struct strv *paths, struct err *e);
/* Makes the clone's base_tree if need be, and leaves the workshop's index holding it. */
int stage_base(struct harvest *h, struct err *e);
/* Adds files beneath dir to the workshop's index as `git add` would. */
int stage_add(struct harvest *h, const char *dir, const struct strv *paths, struct err *e);
/* Appends a line for `git update-index -z --index-info`. A mode of 0 removes the path. */
void stage_line(struct buf *out, const struct clone *c, uint32_t mode, const struct oid *id,
		const char *path);
int stage_lines(const struct harvest *h, const struct buf *lines, struct err *e);
int stage_write_tree(const struct harvest *h, struct oid *tree, struct err *e);

/* mirror_publish.c: commits the workshop's index, and stores that in the user's repository. */
int harvest_publish(struct harvest *h, const char *run_id, const struct buf *trailers,
		    struct change_count *count, struct err *e);
int harvest_publish_turn(struct harvest *h, const char *run_id, const struct buf *trailers, struct err *e);
int publish_commit(struct workshop *w, const struct oid *tree, const struct oid *first,
		   const struct oid *second, const struct buf *message, int64_t time, struct oid *out,
		   struct err *e);
/* A part that fails is left out with a note, so that the rest is saved. But with more room on the disk, or
 * more time, all of it could be: then this copies `why` to e. */
bool harvest_must_stop(const struct err *why, struct err *e);
int publish_objects(const struct clone *c, const struct workshop *w, struct buf *revs, struct err *e);
int publish_ref(const struct clone *c, const char *ref, const char *id, struct err *e);

/* mirror_applied.c */
/* What was applied of an earlier run counts as applied of the run that continues it. */
int applied_inherit(const struct clone *c, const char *earlier, const char *run_id, struct err *e);
/* After a resume: finds the run's result, which is from a later state if this is a rollback. */
int applied_recall(struct clone *c, const char *run_id, struct err *e);
