/* source.c: where a recipe's image comes from: a registry, an archive, a Dockerfile or Compose; and Features.
 */
#include "base/fs.h"
#include "base/text.h"
#include "image/oci.h"
#include "recipe/compose.h"
#include "recipe/reading.h"

static struct json_object *dockerfile_of(struct json_object *json)
{
	struct json_object *file = json_get(json_get(json, "build"), "dockerfile");

	return file ? file : json_get(json, "dockerFile");
}

bool names_an_image(struct json_object *json)
{
	return json_get(json, "image") || dockerfile_of(json) || json_get(json, "dockerComposeFile");
}

static void set_aside(struct reading *in, struct json_object *json, const char *const *names, const char *why)
{
	for (; *names; names++) {
		in->property = *names;
		if (json_get(json, *names))
			reading_aside(in, NULL, why);
	}
}

static int read_image(struct reading *in, struct json_object *value)
{
	AUTO_FREE char *text = NULL, *repository = NULL;
	struct err why;

	in->property = "image";
	text = reading_text(in, value);
	if (!text)
		return in->e->code;
	for (const char *const *kind = ARGV("archive:", "oci-archive:", "docker-archive:"); *kind; kind++)
		if (text_after(text, *kind)) {
			AUTO_FREE char *path = reading_resolve(in, text + strlen(*kind));

			in->r->image = xformat("archive:%s", path);
			return 0;
		}
	repository = reading_is_hidden(in, text) ? xstrdup(text) : oci_repository(text, &why);
	/* A template's file can be shown, though its image cannot be pulled. */
	if (!repository && strstr(text, "${"))
		strv_addf(&in->r->warnings,
			  "%s: the image's name has a ${...} that nothing fills in; edit it", in->file);
	else if (!repository)
		return reading_refuse(in, value, "%s", why.msg);
	in->r->image = TAKE(text);
	return 0;
}

static int read_build_options(struct reading *in, struct json_object *build)
{
	struct dockerfile *out = &in->r->build;

	json_object_object_foreach (build, name, value) {
		in->property = "build";
		if (!value || text_is(name, "dockerfile") || text_is(name, "context") ||
		    text_after(name, "//"))
			continue;
		if (text_is(name, "args")) {
			in->property = "build.args";
			if (reading_variables(in, value, false, &out->args) < 0)
				return in->e->code;
		} else if (text_is(name, "target")) {
			in->property = "build.target";
			out->target = reading_text(in, value);
			if (!out->target)
				return in->e->code;
			if (!*out->target)
				text_replace(&out->target, NULL);
		} else {
			reading_aside(in, name,
				      text_is(name, "cacheFrom") ? "wks keeps a cache of its own"
				      : text_is(name, "options")
					      ? "these are flags for the docker program"
					      : "not one of dockerfile, context, args and target");
		}
	}
	return 0;
}

static int read_build(struct reading *in, struct json_object *json)
{
	struct json_object *build = json_get(json, "build"), *context = json_get(build, "context");
	struct dockerfile *out = &in->r->build;

	set_aside(in, json, ARGV("image"), "the Dockerfile is built instead");
	in->property = "build.dockerfile";
	out->file = reading_host_path(in, dockerfile_of(json));
	if (!out->file)
		return in->e->code;
	in->property = "build.context";
	context = context ? context : json_get(json, "context");
	out->context = context ? reading_host_path(in, context) : reading_resolve(in, ".");
	if (!out->context)
		return in->e->code;
	return build ? read_build_options(in, build) : 0;
}

static int read_compose_names(struct reading *in, struct json_object *json, struct compose_query *query)
{
	struct json_object *files = json_get(json, "dockerComposeFile"),
			   *others = json_get(json, "runServices");

	in->property = "dockerComposeFile";
	if (reading_list(in, files, &query->files) < 0)
		return in->e->code;
	if (!query->files.n)
		return reading_refuse(in, files, "name at least one file");
	if (!json_get(json, "service"))
		return reading_refuse(in, files, "add \"service\", to say which service is the workspace");
	for (size_t i = 0; i < query->files.n; i++) {
		text_replace(&query->files.v[i], reading_resolve(in, query->files.v[i]));
		strv_add(&in->r->compose_files, query->files.v[i]);
	}
	in->property = "runServices";
	return others ? reading_list(in, others, &query->run_services) : 0;
}

/* An initializeCommand may be about to write it, so the rest of the recipe must still resolve. */
static bool lacks_a_file(struct reading *in, struct json_object *json)
{
	for (const char *const *file = strv_items(&in->r->compose_files); *file; file++) {
		if (access(*file, F_OK) == 0 || errno != ENOENT)
			continue;
		in->property = "dockerComposeFile";
		reading_refuse(in, json_get(json, in->property),
			       "there is no file %s; add it, or correct the path", *file);
		in->r->unusable = xstrdup(in->e->msg);
		return true;
	}
	return false;
}

static int read_compose(struct reading *in, struct json_object *json)
{
	struct compose_query query = {
		.root = in->r->root,
		.env = in->host == HOST_SHOWN ? in->env : NULL,
		.include = in->include,
	};
	AUTO_FREE char *service = NULL;
	int r = read_compose_names(in, json, &query);

	set_aside(in, json, ARGV("image", "build", "dockerFile", "context", "workspaceMount"),
		  "the Compose file decides this");
	if (r == 0) {
		in->property = "service";
		query.service = service = reading_text(in, json_get(json, "service"));
		if (!service)
			r = in->e->code;
		else if (!lacks_a_file(in, json))
			r = compose_resolve(&query, in->r, in->e);
	}
	strv_free(&query.files);
	strv_free(&query.run_services);
	if (in->r->compose)
		in->r->docker = true;
	return r < 0 ? r : settle_compose_workspace(in, json);
}

int read_source(struct reading *in, struct json_object *json)
{
	struct json_object *build = json_get(json, "build"), *image = json_get(json, "image");

	in->property = "build";
	if (build && reading_expect(in, build, json_type_object, "{\"dockerfile\": \"Dockerfile\"}") < 0)
		return in->e->code;
	if (build && !names_an_image(json))
		return reading_refuse(in, build, "name the file, as in {\"dockerfile\": \"Dockerfile\"}");
	if (read_workspace(in, json) < 0)
		return in->e->code;
	if (json_get(json, "dockerComposeFile"))
		return read_compose(in, json);
	set_aside(in, json, ARGV("service", "runServices"), "there is no dockerComposeFile");
	if (dockerfile_of(json))
		return read_build(in, json);
	set_aside(in, json, ARGV("build", "context"), "no Dockerfile is named");
	return image ? read_image(in, image) : 0;
}

bool is_docker_feature(const char *id)
{
	const char *slash = strrchr(id, '/'), *last = slash ? slash + 1 : id;
	AUTO_FREE char *name = xstrndup(last, strcspn(last, ":@"));

	return *id != '.' && (strcasecmp(name, "docker-in-docker") == 0 ||
			      strcasecmp(name, "docker-outside-of-docker") == 0 ||
			      strcasecmp(name, "docker-from-docker") == 0);
}

/* The specification has no lists here, but real files do, and Features get them with commas between. */
static char *option_text(struct reading *in, struct json_object *value)
{
	AUTO_STRV struct strv items = { 0 };

	if (!json_object_is_type(value, json_type_array))
		return reading_scalar(in, value);
	return reading_list(in, value, &items) < 0 ? NULL : strv_join(&items, ",");
}

static int add_option(struct reading *in, const char *name, struct json_object *value,
		      struct json_object *options)
{
	AUTO_FREE char *text = option_text(in, value);

	if (!text)
		return in->e->code;
	if (json_object_is_type(value, json_type_boolean))
		json_set_bool(options, name, json_object_get_boolean(value));
	else
		json_set_text(options, name, text);
	return 0;
}

static int read_options(struct reading *in, struct json_object *value, struct json_object *options)
{
	if (json_object_is_type(value, json_type_boolean))
		return 0;
	if (json_object_is_type(value, json_type_string))
		return add_option(in, "version", value, options);
	if (reading_expect(in, value, json_type_object, "{\"version\": \"latest\"}") < 0)
		return in->e->code;
	json_object_object_foreach (value, name, option) {
		if (option && add_option(in, name, option, options) < 0)
			return in->e->code;
	}
	return 0;
}

int read_features(struct reading *in, struct json_object *value)
{
	if (reading_expect(in, value, json_type_object, "{\"./my-feature\": {}}") < 0)
		return in->e->code;
	json_object_object_foreach (value, id, given) {
		AUTO_JSON struct json_object *options = json_object_new_object();

		if (!given || text_after(id, "//") ||
		    (json_object_is_type(given, json_type_boolean) && !json_object_get_boolean(given)))
			continue;
		if (!*id || *id == '/')
			return reading_refuse(in, given,
					      "'%.200s' is no Feature's id; a local one starts with ./", id);
		if (read_options(in, given, options) < 0)
			return in->e->code;
		if (is_docker_feature(id)) {
			in->r->docker = true;
			reading_aside(in, id, "the sandbox gets its own Docker instead");
			continue;
		}
		if (!in->r->features)
			in->r->features = json_object_new_object();
		json_set(in->r->features, id, TAKE(options));
	}
	return 0;
}
