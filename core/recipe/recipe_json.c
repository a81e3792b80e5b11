/* recipe_json.c: struct recipe as JSON, and its release. */
#include <errno.h>

#include "base/text.h"
#include "recipe/reading.h"

const char *const stage_names[STAGE_COUNT] = {
	"initializeCommand", "onCreateCommand",  "updateContentCommand",
	"postCreateCommand", "postStartCommand", "postAttachCommand",
};

const char *const probe_names[PROBE_LOGIN_INTERACTIVE + 1] = {
	NULL, "none", "loginShell", "interactiveShell", "loginInteractiveShell",
};

enum form { TEXT, OBJECT, LIST, VARIABLES, PAIRS };

#define AT(member) .offset = offsetof(struct recipe, member)

static const struct field {
	const char *name;
	enum form form;
	size_t offset;
	const char *first, *second; /* of each pair */
} fields[] = {
	{ "name", TEXT, AT(name) },
	{ "repo", TEXT, AT(root) },
	{ "file", TEXT, AT(file) },
	{ "builtin", TEXT, AT(builtin) },
	{ "reason", TEXT, AT(reason) },
	{ "image", TEXT, AT(image) },
	{ "dockerfile", TEXT, AT(build.file) },
	{ "context", TEXT, AT(build.context) },
	{ "target", TEXT, AT(build.target) },
	{ "args", VARIABLES, AT(build.args) },
	{ "features", OBJECT, AT(features) },
	{ "overrideFeatureInstallOrder", LIST, AT(feature_order) },
	{ "dockerComposeFile", LIST, AT(compose_files) },
	{ "compose", OBJECT, AT(compose) },
	{ "databases", OBJECT, AT(databases) },
	{ "workspace", TEXT, AT(workspace) },
	{ "workspaceFolder", TEXT, AT(folder) },
	{ "containerUser", TEXT, AT(container_user) },
	{ "remoteUser", TEXT, AT(remote_user) },
	{ "containerEnv", VARIABLES, AT(container_env) },
	{ "remoteEnv", VARIABLES, AT(remote_env) },
	{ "entrypoints", LIST, AT(entrypoints) },
	{ "forwardPorts", LIST, AT(ports) },
	{ "volumes", LIST, AT(volumes) },
	{ "binds", PAIRS, AT(binds), "source", "target" },
	{ "hostVariables", LIST, AT(host_variables) },
	{ "buildVariables", LIST, AT(build_variables) },
	{ "registries", LIST, AT(registries) },
	{ "aside", PAIRS, AT(aside), "property", "why" },
	{ "unusable", TEXT, AT(unusable) },
	{ "warnings", LIST, AT(warnings) },
};

struct step *steps_add(struct steps *steps, const char *origin)
{
	steps->v = xresize(steps->v, steps->n + 1, sizeof(*steps->v));
	steps->v[steps->n] = (struct step){ .origin = xstrdup(origin) };
	return &steps->v[steps->n++];
}

void step_add(struct step *step, const char *name, struct strv *argv)
{
	step->argv = xresize(step->argv, step->names.n + 1, sizeof(*step->argv));
	step->argv[step->names.n] = *argv;
	*argv = (struct strv){ 0 };
	strv_add(&step->names, name);
}

static struct json_object *add_object(struct json_object *array)
{
	struct json_object *object = json_object_new_object();

	json_object_array_add(array, object);
	return object;
}

static struct json_object *variables_to_json(const struct strv *list)
{
	struct json_object *json = json_object_new_object();

	for (size_t i = 0; i < list->n; i++) {
		const char *equals = strchrnul(list->v[i], '=');
		AUTO_FREE char *name = xstrndup(list->v[i], (size_t)(equals - list->v[i]));

		json_set_text(json, name, *equals ? equals + 1 : NULL);
	}
	return json;
}

static void variables_from_json(struct json_object *json, struct strv *out)
{
	if (!json_object_is_type(json, json_type_object))
		return;
	json_object_object_foreach (json, name, value) {
		strv_addf(out, "%s%s%s", name, value ? "=" : "", value ? json_object_get_string(value) : "");
	}
}

static struct json_object *pairs_to_json(const struct field *f, const struct strv *list)
{
	struct json_object *json = json_object_new_array();

	for (size_t i = 0; i + 1 < list->n; i += 2) {
		struct json_object *pair = add_object(json);

		json_set_text(pair, f->first, list->v[i]);
		json_set_text(pair, f->second, list->v[i + 1]);
	}
	return json;
}

static void pairs_from_json(const struct field *f, struct json_object *json, struct strv *out)
{
	for (size_t i = 0; i < json_length(json); i++) {
		struct json_object *pair = json_object_array_get_idx(json, i);

		STRV_ADD(out, json_get_str(pair, f->first), json_get_str(pair, f->second));
	}
}

static struct json_object *steps_to_json(const struct steps *steps)
{
	struct json_object *json = json_object_new_array();

	for (size_t i = 0; i < steps->n; i++) {
		struct json_object *step = add_object(json), *commands = json_object_new_array();

		json_set_text(step, "origin", steps->v[i].origin);
		json_set(step, "commands", commands);
		for (size_t k = 0; k < steps->v[i].names.n; k++) {
			struct json_object *command = add_object(commands);

			json_set_text(command, "name", steps->v[i].names.v[k]);
			json_set_list(command, "argv", &steps->v[i].argv[k]);
		}
	}
	return json;
}

static void steps_from_json(struct json_object *json, struct steps *out)
{
	for (size_t i = 0; i < json_length(json); i++) {
		struct json_object *item = json_object_array_get_idx(json, i),
				   *commands = json_get(item, "commands");
		struct step *step = steps_add(out, json_get_str(item, "origin"));

		for (size_t k = 0; k < json_length(commands); k++) {
			struct json_object *command = json_object_array_get_idx(commands, k);
			struct strv argv = { 0 };

			json_get_list(command, "argv", &argv);
			if (argv.n)
				step_add(step, json_get_str(command, "name"), &argv);
		}
	}
}

struct json_object *recipe_to_json(const struct recipe *r)
{
	struct json_object *json = json_object_new_object(), *needs = json_object_new_object();

	for (const struct field *f = fields; f < fields + COUNT(fields); f++) {
		const void *field = (const char *)r + f->offset;

		if (f->form == TEXT)
			json_set_text(json, f->name, *(char *const *)field);
		else if (f->form == OBJECT)
			json_set(json, f->name, json_object_get(*(struct json_object *const *)field));
		else if (f->form == LIST)
			json_set_list(json, f->name, field);
		else
			json_set(json, f->name,
				 f->form == PAIRS ? pairs_to_json(f, field) : variables_to_json(field));
	}
	json_set_bool(json, "docker", r->docker);
	json_set_text(json, "userEnvProbe", probe_names[r->probe]);
	for (size_t i = 0; i < STAGE_COUNT; i++)
		json_set(json, stage_names[i], steps_to_json(&r->steps[i]));
	json_set_int(needs, "cpus", r->cpus);
	json_set_int(needs, "memory", (int64_t)r->memory);
	json_set_int(needs, "storage", (int64_t)r->disk);
	json_set(json, "hostRequirements", needs);
	return json;
}

int recipe_from_json(struct json_object *json, struct recipe *out, struct err *e)
{
	struct json_object *needs = json_get(json, "hostRequirements");

	*out = (struct recipe){
		.docker = json_get_bool(json, "docker"),
		.cpus = (unsigned)json_get_int(needs, "cpus"),
		.memory = (uint64_t)json_get_int(needs, "memory"),
		.disk = (uint64_t)json_get_int(needs, "storage"),
	};
	if (json && !json_object_is_type(json, json_type_object))
		return err_msg(e, -EINVAL, "the recipe is not an object");
	for (const struct field *f = fields; f < fields + COUNT(fields); f++) {
		struct json_object *value = json_get(json, f->name);
		void *field = (char *)out + f->offset;

		if (f->form == TEXT && json_object_is_type(value, json_type_string))
			*(char **)field = xstrdup(json_object_get_string(value));
		else if (f->form == OBJECT && json_object_is_type(value, json_type_object))
			*(struct json_object **)field = json_object_get(value);
		else if (f->form == LIST)
			json_get_list(json, f->name, field);
		else if (f->form == VARIABLES)
			variables_from_json(value, field);
		else if (f->form == PAIRS)
			pairs_from_json(f, value, field);
	}
	for (enum env_probe p = PROBE_NONE; p <= PROBE_LOGIN_INTERACTIVE; p++)
		if (text_is(json_get_text(json, "userEnvProbe"), probe_names[p]))
			out->probe = p;
	for (size_t i = 0; i < STAGE_COUNT; i++)
		steps_from_json(json_get(json, stage_names[i]), &out->steps[i]);
	return 0;
}

static void steps_free(struct steps *steps)
{
	for (size_t i = 0; i < steps->n; i++) {
		struct step *step = &steps->v[i];

		for (size_t k = 0; k < step->names.n; k++)
			strv_free(&step->argv[k]);
		strv_free(&step->names);
		free(step->argv);
		free(step->origin);
	}
	free(steps->v);
}

void recipe_free(struct recipe *r)
{
	for (const struct field *f = fields; f < fields + COUNT(fields); f++) {
		void *field = (char *)r + f->offset;

		if (f->form == TEXT)
			free(*(char **)field);
		else if (f->form == OBJECT)
			json_object_put(*(struct json_object **)field);
		else
			strv_free(field);
	}
	for (size_t i = 0; i < STAGE_COUNT; i++)
		steps_free(&r->steps[i]);
	*r = (struct recipe){ 0 };
}
