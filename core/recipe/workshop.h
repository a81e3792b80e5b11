/* workshop.h: the steps that bake() chains, and the connected builder in which they work. */
#pragma once

#include "recipe/bake.h"
#include "wire/layout.h"

/* A step's key covers the key of the step below, so a finished image needs none of those before it.
 * Its notes (image.h) are `env`, `user` and `fragments`, as in struct baked. */
struct bake_step {
	const struct bakery *b;
	struct bake_step *below; /* or NULL */
	struct digest_text key;
	int (*make)(const struct bake_step *step, struct image_work *work, struct err *e);
	void *own;
	void (*drop)(void *own); /* or NULL */
};

/* Puts a step on top of *top, which may be NULL. `inputs` is what it depends on besides the step below. */
void bake_push(struct bake_step **top, const struct bake_step *step, struct digest *inputs);
void bake_steps_free(struct bake_step **top);
#define AUTO_BAKE_STEPS __attribute__((cleanup(bake_steps_free)))
int bake_obtain(const struct bake_step *step, const struct tier *tier, struct image *out, struct err *e);
/* NULL, with the cause, if the cache has lost them. */
struct json_object *bake_notes(const struct bake_step *step, const struct image *image, struct err *e);
struct json_object *bake_notes_of_config(struct json_object *config, const struct progress *progress);

/* Each of these pushes the steps that it needs, which may be none. */
int bake_push_pulled(const struct bakery *b, const char *reference, struct bake_step **top, struct err *e);
int bake_push_default(const struct bakery *b, const struct strv *packages, struct bake_step **top,
		      struct err *e);
void bake_push_packages(const struct bakery *b, struct bake_step **top);
int bake_push_dockerfile(const struct bakery *b, struct bake_step **top, struct err *e);
int bake_push_features(const struct bakery *b, struct bake_step **top, struct err *e);
bool bake_is_apt_default(const struct bake_step *step);

/* The two halves of bake_inputs(). */
int bake_dockerfile_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e);
int bake_feature_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e);

struct workshop {
	const struct bakery *b;
	struct image image;
	struct json_object *notes; /* of that image */
	struct sandbox *sandbox;
	struct files *files;
	struct strv env; /* what the connection needs */
	bool connected;
};

/* Starts a builder from a step's image, and connects it. With `machine` it is a VM. */
int workshop_open(struct workshop *w, const struct bake_step *from, bool machine, struct err *e);
/* Between files_store_begin(w->files, GUEST_BUILD) and files_store_end(). */
int workshop_store_text(struct workshop *w, const char *path, const char *text, struct err *e);
int workshop_store_file(struct workshop *w, const char *path, const char *source, struct err *e);
/* Runs workshop.sh as root, with the image's variables and then `env` (or NULL). A failure has the end of its
 * output. */
int workshop_run(struct workshop *w, const char *title, const char *const *args, const struct strv *env,
		 struct err *e);
int workshop_export(struct workshop *w, struct image_work *work, struct err *e); /* with w->notes */
void workshop_close(struct workshop *w);
#define AUTO_WORKSHOP __attribute__((cleanup(workshop_close)))
