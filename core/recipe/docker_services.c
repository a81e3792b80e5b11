#include "recipe/docker_services.h"

#include "base/fs.h"
#include "base/text.h"
#include "recipe/docker.h"
#include "recipe/dockerfile.h"

static struct json_object *services_in(struct json_object *model)
{
	struct json_object *services = json_get(model, "services");

	return json_object_is_type(services, json_type_object) ? services : NULL;
}

static struct json_object *services_of(const struct recipe *r)
{
	return services_in(json_get(r->compose, "model"));
}

char *services_local_name(const char *reference)
{
	const char *digest = strstr(reference, "@sha256:"), *base = path_base(reference);
	const int len = (int)(base - reference) + (int)strcspn(base, ":@");

	if (digest)
		return xformat("%.*s:sha256-%s", len, reference, digest + strlen("@sha256:"));
	return xformat("%s%s", reference, reference[len] ? "" : ":latest");
}

static void append(struct json_object *service, const char *key, struct json_object *item)
{
	if (!json_object_is_type(json_get(service, key), json_type_array))
		json_set(service, key, json_object_new_array());
	json_object_array_add(json_get(service, key), item);
}

static void name_workspace(struct json_object *service, const char *workspace)
{
	const char *mode = json_get_text(service, "network_mode");
	struct json_object *hosts = json_get(service, "extra_hosts");
	AUTO_FREE char *line = xformat("%s:" WORKSPACE_ADDRESS, workspace);

	/* Docker would give it a copy, made before the other services have their addresses. */
	if (text_is(mode, "host"))
		append(service, "volumes", json_object_new_string("/etc/hosts:/etc/hosts:ro"));
	else if (mode && strchr(mode, ':'))
		return; /* it has the hosts of the container whose network it shares */
	else if (json_object_is_type(hosts, json_type_object))
		json_set_text(hosts, workspace, WORKSPACE_ADDRESS);
	else
		append(service, "extra_hosts", json_object_new_string(line));
}

struct json_object *services_model(const struct recipe *r, bool for_building)
{
	struct json_object *model = NULL;

	if (!services_of(r) || json_object_deep_copy(json_get(r->compose, "model"), &model, NULL) < 0)
		return NULL;
	json_object_object_foreach (services_in(model), name, service) {
		const char *image = json_get_text(service, "image");
		AUTO_FREE char *local = image ? services_local_name(image) : NULL;

		(void)name;
		if (!json_object_is_type(service, json_type_object))
			continue;
		if (for_building)
			json_object_object_del(service, "env_file");
		if (local)
			json_set_text(service, "image", local);
		name_workspace(service, json_get_text(r->compose, "service"));
	}
	return model;
}

bool services_need_building(const struct recipe *r)
{
	if (!services_of(r))
		return false;
	json_object_object_foreach (services_of(r), name, service) {
		(void)name;
		if (json_get(service, "build"))
			return true;
	}
	return false;
}

static void dockerfile_drop(struct dockerfile *f)
{
	free(f->file);
	free(f->context);
	free(f->target);
	strv_free(&f->args);
}
#define AUTO_DOCKERFILE __attribute__((cleanup(dockerfile_drop)))

/* The host's path for one in the workspace, or NULL. */
static char *host_path(const char *root, const struct recipe *r, const char *inside)
{
	const char *rest = path_below(inside, r->workspace);

	return rest ? xformat("%s%s", root, rest) : NULL;
}

static void read_args(struct json_object *build, struct strv *out)
{
	struct json_object *args = json_get(build, "args");

	json_get_list(build, "args", out);
	if (!json_object_is_type(args, json_type_object))
		return;
	json_object_object_foreach (args, name, value) {
		if (value)
			strv_addf(out, "%s=%s", name, json_object_get_string(value));
	}
}

/* False unless the service is built from a Dockerfile in the repo. */
static bool find_dockerfile(const char *root, const struct recipe *r, struct json_object *service,
			    struct dockerfile *out)
{
	struct json_object *build = json_get(service, "build");
	const char *file = json_get_text(build, "dockerfile"), *target = json_get_text(build, "target");

	out->context = host_path(root, r, json_get_text(build, "context"));
	if (!out->context || json_get(build, "dockerfile_inline"))
		return false;
	out->file = file && *file == '/' ? host_path(root, r, file)
					 : xformat("%s/%s", out->context, file ? file : "Dockerfile");
	out->target = target ? xstrdup(target) : NULL;
	read_args(build, &out->args);
	return out->file != NULL;
}

static bool is_built_here(const struct recipe *r, const char *image)
{
	AUTO_FREE char *wanted = services_local_name(image);

	json_object_object_foreach (services_of(r), name, service) {
		const char *own = json_get(service, "build") ? json_get_text(service, "image") : NULL;
		AUTO_FREE char *made = own ? services_local_name(own) : NULL;

		(void)name;
		if (text_is(made, wanted))
			return true;
	}
	return false;
}

/* One that is named by its digest would not be found once loaded, so the build fetches that itself. */
static int add_base_images(const char *root, const struct recipe *r, struct json_object *service,
			   struct strv *out, struct err *e)
{
	struct json_object *contexts = json_get(json_get(service, "build"), "additional_contexts");
	AUTO_DOCKERFILE_NEEDS struct dockerfile_needs needs = { 0 };
	AUTO_DOCKERFILE struct dockerfile build = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (!find_dockerfile(root, r, service, &build))
		return 0;
	if (dockerfile_read(&build, &text, &needs, e) < 0)
		return e->code;
	for (size_t i = 0; i < needs.images.n; i++)
		if (!strchr(needs.images.v[i], '@') && !json_get(contexts, needs.images.v[i]))
			strv_add(out, needs.images.v[i]);
	return 0;
}

int services_images(const char *root, const struct recipe *r, struct strv *out, struct err *e)
{
	AUTO_STRV struct strv named = { 0 };

	if (!services_of(r))
		return 0;
	json_object_object_foreach (services_of(r), name, service) {
		if (add_base_images(root, r, service, &named, e) < 0)
			return err_wrap(e, "the service %.100s", name);
		if (json_get_text(service, "image"))
			strv_add(&named, json_get_text(service, "image"));
	}
	for (size_t i = 0; i < named.n; i++)
		if (!is_built_here(r, named.v[i]))
			strv_add(out, named.v[i]);
	strv_sort(out);
	return 0;
}

int docker_inputs(const char *root, const struct recipe *recipe, const struct oci_client *oci,
		  struct digest *d, struct err *e)
{
	const struct oci_client client = bake_client(oci, recipe);
	AUTO_STRV struct strv images = { 0 };

	if (!services_of(recipe))
		return 0;
	digest_text(d, json_text(recipe->compose));
	if (services_images(root, recipe, &images, e) < 0)
		return e->code;
	for (size_t i = 0; i < images.n; i++) {
		AUTO_OCI_IMAGE struct oci_image image = { 0 };

		if (oci_pull(&client, images.v[i], &image, e) < 0)
			return e->code;
		digest_text(d, image.id.hex);
	}
	json_object_object_foreach (services_of(recipe), name, service) {
		AUTO_DOCKERFILE struct dockerfile build = { 0 };

		if (find_dockerfile(root, recipe, service, &build) &&
		    bake_inputs(root, &(struct recipe){ .build = build }, d, e) < 0)
			return err_wrap(e, "the service %.100s", name);
	}
	return 0;
}
