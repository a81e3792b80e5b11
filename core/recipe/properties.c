/* properties.c: every property of a devcontainer.json, and what wks makes of it. */
#include <ctype.h>

#include "base/text.h"
#include "config/host.h"
#include "recipe/reading.h"

enum { USER_MAX = 256, CPUS_MAX = 4096 };

static int read_name(struct reading *in, struct json_object *value)
{
	text_replace(&in->r->name, reading_text(in, value));
	return in->r->name ? 0 : in->e->code;
}

static int read_user(struct reading *in, struct json_object *value)
{
	AUTO_FREE char *user = reading_text(in, value);

	if (!user)
		return in->e->code;
	if (!*user)
		return 0;
	for (const char *c = user; *c && !reading_is_hidden(in, user); c++)
		if (c - user >= USER_MAX || strchr("-:", *user) ||
		    !(isalnum((unsigned char)*c) || strchr("_-.:@$", *c)))
			return reading_refuse(in, value, "'%.100s' is not a user's name or id", user);
	text_replace(text_is(in->property, "remoteUser") ? &in->r->remote_user : &in->r->container_user,
		     TAKE(user));
	return 0;
}

static int read_container_env(struct reading *in, struct json_object *value)
{
	return reading_variables(in, value, false, &in->r->container_env);
}

static int read_remote_env(struct reading *in, struct json_object *value)
{
	return reading_variables(in, value, true, &in->r->remote_env);
}

static int read_probe(struct reading *in, struct json_object *value)
{
	AUTO_FREE char *word = reading_text(in, value);

	if (!word)
		return in->e->code;
	for (enum env_probe p = PROBE_NONE; p <= PROBE_LOGIN_INTERACTIVE; p++)
		if (text_is(word, probe_names[p])) {
			in->r->probe = p;
			return 0;
		}
	return reading_refuse(
		in, value,
		"'%.100s' is not one of none, loginShell, interactiveShell and loginInteractiveShell", word);
}

/* Leaves argv empty for a command that says nothing. */
static int read_argv(struct reading *in, struct json_object *value, struct strv *argv)
{
	AUTO_FREE char *line = NULL;

	if (json_object_is_type(value, json_type_array))
		return reading_list(in, value, argv);
	if (!json_object_is_type(value, json_type_string))
		return reading_refuse(in, value,
				      "expected a shell line in double quotes, or a list of words");
	line = reading_shell_line(in, value);
	if (!line)
		return in->e->code;
	if (line[strspn(line, " \t\r\n")])
		STRV_ADD(argv, "/bin/sh", "-c", line);
	return 0;
}

/* *step is NULL until there is something to run. */
static int add_command(struct reading *in, const char *name, struct json_object *value, struct step **step)
{
	AUTO_STRV struct strv argv = { 0 };
	AUTO_FREE char *origin = NULL;
	enum stage stage = STAGE_INITIALIZE;

	if (value && read_argv(in, value, &argv) < 0)
		return in->e->code;
	if (!argv.n || !*argv.v[0])
		return 0;
	while (stage < STAGE_POST_ATTACH && !text_is(stage_names[stage], in->property))
		stage++;
	origin = in->origin ? xformat("%s of %s", in->property, in->origin) : xstrdup(in->property);
	if (!*step)
		*step = steps_add(&in->r->steps[stage], origin);
	step_add(*step, name, &argv);
	return 0;
}

static int read_command(struct reading *in, struct json_object *value)
{
	struct step *step = NULL;

	if (in->without_commands)
		return 0;
	if (!json_object_is_type(value, json_type_object))
		return add_command(in, "", value, &step);
	if (reading_expect(in, value, json_type_object, "{\"name\": \"command\"}") < 0)
		return in->e->code;
	json_object_object_foreach (value, name, member) {
		if (!text_after(name, "//") && add_command(in, name, member, &step) < 0)
			return in->e->code;
	}
	return 0;
}

static int read_entrypoint(struct reading *in, struct json_object *value)
{
	char *line = reading_shell_line(in, value);

	if (!line)
		return in->e->code;
	strv_own(&in->r->entrypoints, line);
	return 0;
}

/* appPort is [[ADDRESS:]OUTSIDE:]INSIDE[/tcp]; forwardPorts has [HOST:]PORT. */
static int add_port(struct reading *in, struct json_object *value)
{
	AUTO_FREE char *text = reading_scalar(in, value), *port = NULL;
	const bool published = text_is(in->property, "appPort");
	char host[HOST_MAX + 1] = "localhost", *colon;
	uint64_t number;

	if (!text)
		return in->e->code;
	if (reading_is_hidden(in, text)) {
		strv_add(&in->r->ports, text);
		return 0;
	}
	if (published && (text_ends(text, "/udp") || strchr(text, '-'))) {
		reading_aside(in, text, "only single TCP ports are forwarded");
		return 0;
	}
	if (published && text_ends(text, "/tcp"))
		*strrchr(text, '/') = '\0';
	colon = strrchr(text, ':');
	if (!parse_count(colon ? colon + 1 : text, UINT16_MAX, &number))
		return reading_refuse(in, value, "'%.100s' is not a port such as 3000 or \"db:5432\"", text);
	if (colon)
		*colon = '\0';
	if (colon && !published && !host_normalise(text, host))
		return reading_refuse(in, value, "'%.100s' is not a host's name", text);
	port = host_is_loopback(host) ? xformat("%u", (unsigned)number)
				      : host_port_text(host, (uint16_t)number);
	if (colon && published && !text_is(text, port))
		reading_aside(in, text,
			      "a port is forwarded to your loopback, under the number that it has inside");
	if (!host_is_loopback(host))
		reading_aside(in, port,
			      "only the workspace's own ports are forwarded; reach this one from inside");
	if (number && !strv_has(&in->r->ports, port))
		strv_add(&in->r->ports, port);
	return 0;
}

static int read_ports(struct reading *in, struct json_object *value)
{
	if (text_is(in->property, "appPort") && !json_object_is_type(value, json_type_array))
		return add_port(in, value);
	if (reading_expect(in, value, json_type_array, "[3000, \"db:5432\"]") < 0)
		return in->e->code;
	for (size_t i = 0; i < json_object_array_length(value); i++) {
		struct json_object *item = json_object_array_get_idx(value, i);

		if (add_port(in, item ? item : value) < 0)
			return in->e->code;
	}
	return 0;
}

static int read_requirement(struct reading *in, const char *name, struct json_object *value)
{
	AUTO_FREE char *text = reading_scalar(in, value);
	uint64_t number, *size = text_is(name, "memory") ? &in->r->memory : &in->r->disk;

	if (!text)
		return in->e->code;
	if (reading_is_hidden(in, text))
		return 0;
	if (text_is(name, "cpus")) {
		if (!parse_count(text, CPUS_MAX, &number))
			return reading_refuse(in, value, "cpus is a whole number up to %d", CPUS_MAX);
		in->r->cpus = number > in->r->cpus ? (unsigned)number : in->r->cpus;
		return 0;
	}
	if (!parse_size(text, &number) || number > INT64_MAX)
		return reading_refuse(in, value, "'%.100s' is not a size such as \"8gb\"", text);
	*size = number > *size ? number : *size;
	return 0;
}

static int read_requirements(struct reading *in, struct json_object *value)
{
	if (reading_expect(in, value, json_type_object, "{\"cpus\": 4}") < 0)
		return in->e->code;
	json_object_object_foreach (value, name, member) {
		if (!member)
			continue;
		if (!text_is(name, "cpus") && !text_is(name, "memory") && !text_is(name, "storage"))
			reading_aside(in, name,
				      text_is(name, "gpu") ? "a sandbox has no GPU"
							   : "not one of cpus, memory and storage");
		else if (read_requirement(in, name, member) < 0)
			return in->e->code;
	}
	return 0;
}

static int read_feature_order(struct reading *in, struct json_object *value)
{
	return reading_list(in, value, &in->r->feature_order);
}

static int read_customizations(struct reading *in, struct json_object *value)
{
	if (reading_expect(in, value, json_type_object, "{\"wks\": {\"cpus\": 2}}") < 0)
		return in->e->code;
	json_object_object_foreach (value, tool, member) {
		if (!member || text_after(tool, "//"))
			continue;
		if (!text_is(tool, "wks") && !in->origin)
			reading_aside(in, tool, "meant for another program");
		else if (text_is(tool, "wks") && in->origin)
			reading_aside(in, tool, "only the repo's own file has settings for wks");
	}
	return 0;
}

enum scope {
	IN_FILE, /* means nothing in a fragment */
	IN_BOTH,
	IN_FILE_FOR_HOST, /* reaches the host, so a fragment cannot have it */
	IN_FRAGMENT,
};

#define GRANTS_NOTHING "a recipe cannot widen the sandbox"
#define FOR_EDITORS "meant for an editor"

/* With neither `read` nor `aside`, it is read by read_source(), or says nothing. */
static const struct property {
	const char *name;
	int (*read)(struct reading *in, struct json_object *value);
	enum scope scope;
	const char *aside;
} properties[] = {
	{ .name = "$schema" },
	{ .name = "image" },
	{ .name = "build" },
	{ .name = "dockerFile" },
	{ .name = "context" },
	{ .name = "dockerComposeFile" },
	{ .name = "service" },
	{ .name = "runServices" },
	{ .name = "workspaceFolder" },
	{ .name = "workspaceMount" },
	{ "name", .read = read_name },
	{ "features", .read = read_features },
	{ "overrideFeatureInstallOrder", .read = read_feature_order },
	{ "runArgs", .read = read_run_args },
	{ "appPort", read_ports, .scope = IN_FILE_FOR_HOST },
	{ "forwardPorts", read_ports, .scope = IN_FILE_FOR_HOST },
	{ "initializeCommand", read_command, .scope = IN_FILE_FOR_HOST },
	{ "onCreateCommand", read_command, .scope = IN_BOTH },
	{ "updateContentCommand", read_command, .scope = IN_BOTH },
	{ "postCreateCommand", read_command, .scope = IN_BOTH },
	{ "postStartCommand", read_command, .scope = IN_BOTH },
	{ "postAttachCommand", read_command, .scope = IN_BOTH },
	{ "containerEnv", read_container_env, .scope = IN_BOTH },
	{ "remoteEnv", read_remote_env, .scope = IN_BOTH },
	{ "containerUser", read_user, .scope = IN_BOTH },
	{ "remoteUser", read_user, .scope = IN_BOTH },
	{ "userEnvProbe", read_probe, .scope = IN_BOTH },
	{ "mounts", read_mounts, .scope = IN_BOTH },
	{ "hostRequirements", read_requirements, .scope = IN_BOTH },
	{ "customizations", read_customizations, .scope = IN_BOTH },
	{ "entrypoint", read_entrypoint, .scope = IN_FRAGMENT },
	{ "privileged", NULL, IN_BOTH, GRANTS_NOTHING },
	{ "capAdd", NULL, IN_BOTH, GRANTS_NOTHING },
	{ "securityOpt", NULL, IN_BOTH, GRANTS_NOTHING },
	{ "init", .aside = "a sandbox always has an init" },
	{ "overrideCommand", .aside = "the image's own command never runs" },
	{ "shutdownAction", .aside = "a sandbox ends with its run" },
	{ "updateRemoteUserUID",
	  .aside = "files are copied in, and belong to the remote user whatever its id" },
	{ "waitFor", .aside = "wks always waits for all of the set-up" },
	{ "secrets", .aside = "add them with `wks secret add`, and name them in the setting `secrets`" },
	{ "portsAttributes", .aside = FOR_EDITORS },
	{ "otherPortsAttributes", .aside = FOR_EDITORS },
	{ "extensions", .aside = FOR_EDITORS },
	{ "settings", .aside = FOR_EDITORS },
	{ "devPort", .aside = FOR_EDITORS },
};

static const struct property *property_named(const char *name, bool in_fragment)
{
	for (size_t i = 0; i < COUNT(properties); i++)
		if (text_is(properties[i].name, name))
			return properties[i].scope == (in_fragment ? IN_FILE : IN_FRAGMENT) ? NULL
											    : &properties[i];
	return NULL;
}

static void set_unknown_aside(struct reading *in)
{
	const char *names[COUNT(properties) + 1] = { 0 }, *near;
	AUTO_FREE char *why = NULL;
	size_t n = 0;

	for (size_t i = 0; i < COUNT(properties); i++)
		if (properties[i].scope != IN_FRAGMENT)
			names[n++] = properties[i].name;
	near = text_nearest(in->property, names);
	why = near ? xformat("not a property of devcontainer.json; did you mean '%s'?", near)
		   : xstrdup("not a property of devcontainer.json");
	reading_aside(in, NULL, why);
	if (near && in->r->warnings.n < COUNT(properties))
		strv_addf(&in->r->warnings, "%s: '%.100s' is %s", in->file, in->property, why);
}

int read_properties(struct reading *in, struct json_object *json)
{
	json_object_object_foreach (json, name, value) {
		const struct property *p = property_named(name, in->origin);

		in->property = name;
		if (!value || text_after(name, "//") || (!p && in->origin))
			continue;
		if (!p)
			set_unknown_aside(in);
		else if (p->scope == IN_FILE_FOR_HOST && in->origin)
			reading_aside(in, NULL, "only the repo's own file can ask for something of the host");
		else if (p->aside)
			reading_aside(in, NULL, p->aside);
		else if (p->read && p->read(in, value) < 0) {
			if (!in->origin)
				return in->e->code;
			reading_aside(in, NULL, in->e->msg);
		}
	}
	return 0;
}
