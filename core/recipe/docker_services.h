/* docker_services.h: what the dockerd inside needs for the services of a Compose recipe. */
#pragma once

#include "recipe/recipe.h"

/* The guest's own address, which containers reach whatever their network. */
#define WORKSPACE_ADDRESS "198.18.0.1"

/* The Compose file that it runs, or NULL if the recipe has no services. The caller frees. */
struct json_object *services_model(const struct recipe *r, bool for_building);
bool services_need_building(const struct recipe *r);
/* The images that the services run or are built on, sorted. */
int services_images(const char *root, const struct recipe *r, struct strv *out, struct err *e);
/* The name that an image is loaded under. Loading cannot give it a digest, so that becomes a tag. */
char *services_local_name(const char *reference) NEVER_NULL;
