/* mirror_live.h: what the parts of a mirror share once its base is a tree that can be kept or moved. */
#pragma once

#include "repo/mirror.h"
#include "repo/result.h"

/* mirror_base.c */
/* Finds where c's repository is on the host, and its settings. Returns 1, or 0 if it is not there. */
int clone_locate(const struct mirror *m, struct clone *c, struct err *e);
int base_make(struct mirror *m, struct clone *c, struct err *e); /* sets base_tree, if need be */
/* Gives the object folder `to` the loose objects and packs of `from`, by link_or_copy(). */
int objects_share(const char *from, const char *to, struct err *e);
/* Makes the manifest say that path, from c's top, is v in the base. New items go to `added`. */
int base_note(struct mirror *m, const struct clone *c, const char *path, const struct version *v, bool absent,
	      struct manifest *added, struct err *e);
void base_settle(struct mirror *m, struct manifest *added); /* ends a series of base_note() */
struct item *clone_item(const struct mirror *m, const struct clone *c, const char *path);
/* Applies a list from index_edit() to a tree, in c's workshop. */
int tree_edit(const struct clone *c, const char *tree, const struct buf *edits, struct oid_text *out,
	      struct err *e);
/* Removes files from the guest's copy of c, and writes others as the tree has them. */
int tree_send(const struct mirror *m, const struct clone *c, const char *tree, const struct strv *removed,
	      const struct strv *written, struct files *guest, struct err *e);

/* mirror_applied.c: the tree that `wks apply` last took from the run; "" if it took none. */
int applied_read(const struct clone *c, const char *run_id, struct oid_text *tree, struct err *e);
int applied_write(const struct clone *c, const char *run_id, const struct oid_text *tree, struct err *e);

/* mirror_suspend.c */
bool suspended_parse(const char *data, size_t len, struct mirror *m);
