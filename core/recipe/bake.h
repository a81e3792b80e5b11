/* bake.h: from a recipe to its image: pulled or built, then its Features, the setting `packages`, and Docker.
 * Each step's result is cached under a digest of its inputs. No code of the repo's or the image's runs on the
 * host. */
#pragma once

#include "image/image.h"
#include "image/oci.h"
#include "recipe/recipe.h"
#include "wire/files.h"

struct bakery {
	const char *root;
	const struct recipe *recipe;
	const struct settings *settings;
	struct oci_client oci; /* its `cached_only` holds for builds too */
	struct debian_source debian;
	const struct tier *tier; /* whose form of the image is wanted */
	/* Beyond the setting `packages`, by the image's package manager; each may be NULL. */
	const struct strv *apt_packages, *apk_packages, *dnf_packages;

	/* Fills in a builder that has root, but for its image. With `machine` it is a VM. */
	int (*builder)(void *ctx, bool machine, struct sandbox_spec *out, struct err *e);
	/* Lets a builder reach public hosts, traced and with no secret, and adds the variables that its
	 * commands need. The certificates that this installs are in its files afterwards. */
	int (*connect)(void *ctx, struct sandbox *sb, struct strv *env, struct err *e);
	void (*disconnect)(void *ctx);
	void *ctx;
};

/* For what the repo or a Feature names, as opposed to the user's own settings. */
static inline struct oci_client bake_client(const struct oci_client *client, const struct recipe *recipe)
{
	struct oci_client wary = *client;

	wary.agreed = &recipe->registries;
	return wary;
}

struct baked {
	struct image image;
	struct strv env; /* the image's ENV, with the Features' */
	char *user; /* the image's USER: "dev" in the default image, and otherwise "root" at the least */
	struct json_object *fragments; /* for recipe_merge() */
};

/* With everything cached this starts no sandbox, no process if there is no Dockerfile, and loads no library.
 */
int bake(const struct bakery *b, struct baked *out, struct err *e);
void baked_free(struct baked *b);

/* Adds the local files that the image is built from (the Dockerfile and what it copies, local Features, an
 * archive), so that an edit of one of them, and no other edit, changes the digest. */
int bake_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e);
