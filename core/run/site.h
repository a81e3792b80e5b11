/* site.h: a sandbox that holds the user's repo, and the host's knowledge of that copy. */
#pragma once

#include "repo/repo.h"
#include "run/session.h"

#define SITE_GIT_CONFIG ".config/git/config" /* in the sandbox's home */

struct site {
	struct sandbox *sandbox;
	struct files *files;
	struct mirror *mirror;
	struct session session;
	const struct services *services; /* the plan's, whose state goes with the sandbox */
	struct strv cached; /* the setting `cache` */
	struct strv databases; /* their files in the workspace */
	const struct plan *plan;
	bool is_template; /* it is to become one */
	struct beside_state *beside;
	struct strv copies; /* the paths of the workspace that stand for bind mounts */
	struct strv dropped; /* in a rescue: files that were removed to free room, and count as unchanged */
	char *template; /* the folder that it was cloned from, or NULL */
	uint64_t inputs_seen; /* mirror_facts() as of the last check of the template's key */
	struct digest_text identity; /* of the git settings that it was last given */
};

/* Boots a sandbox, or clones the template in a folder. The workspace is not synced yet. */
int site_open(struct site *out, const struct plan *plan, const char *template, const struct strv *include,
	      const struct strv *exclude, struct err *e);
/* Brings back the sandbox and the mirror of a snapshot (client/kept.h). */
int site_restore(struct site *out, const struct plan *plan, const char *dir, struct rejoin *rejoin,
		 struct err *e);
/* The same for the remains of one that went down (sandbox/remains.h), so that its changes can be collected.
 */
int site_rescue(struct site *out, const struct plan *plan, const char *dir, struct err *e);
int site_open_files(struct site *s, struct err *e); /* a socket to another file service */
/* Starts the file service anew. */
int site_connect(struct site *s, struct err *e);
/* Brings the workspace, and git's idea of the user, up to date with the host. */
int site_sync(struct site *s, struct err *e);
/* The recipe is read from the working tree, where the user has trusted it. So after a sync for --staged this
 * fails if another version of it is staged. */
int site_check_recipe(const struct site *s, struct err *e);
struct data_site site_for_data(struct site *s, const struct plan *plan, const struct strv *env);
/* Whether path is one of the folders, or lies in one. */
bool site_is_cached(const struct strv *folders, const char *path);
void site_close(struct site *s);
#define AUTO_SITE __attribute__((cleanup(site_close)))
