/* plan.h: from a request to the sandbox that it calls for. */
#pragma once

#include "data/service.h"
#include "image/kernel.h"
#include "image/tools.h"
#include "recipe/bake.h"
#include "run/peer.h"

struct plan {
	struct peer *peer; /* these five are the caller's */
	const struct run_request *request;
	const char *root;
	const struct settings *settings;
	const struct progress *progress;
	/* The caller sets these four. */
	bool runless; /* no run has asked for it yet */
	bool watch; /* the sandbox will wait, and follow the working tree meanwhile */
	void (*clean_dotenv)(void *ctx, const char *path, struct buf *text);
	void *ctx;

	struct recipe recipe; /* with what the image says */
	struct services services;
	struct baked baked;
	struct oci_client oci;
	struct sandbox_spec spec;
	struct kernel kernel;
	char *workspace;
	struct digest_text inputs; /* see plan_is_stale() */
};

/* Chooses the tier and the resources, and fetches or builds the kernel and the image if they are missing.
 * With `cached_only` it returns 1 instead of building.
 * With the recipe that a snapshot has saved, the plan is for that snapshot, whatever the repo holds by now.
 */
int plan_make(struct plan *out, struct peer *peer, const struct run_request *request,
	      struct json_object *saved_recipe, bool cached_only, struct err *e);
/* Whether a file or program of the host's that goes into the image or the template has changed since. */
bool plan_is_stale(const struct plan *p);
/* A note for what stays true, and would be tiresome on every run. */
void plan_tell_once(const struct plan *p, const char *topic, const char *text);
void plan_free(struct plan *p);
