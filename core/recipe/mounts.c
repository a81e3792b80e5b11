/* mounts.c: where the repo lies inside, and what becomes of other mounts. Nothing is really mounted. */
#include <limits.h>

#include "base/fs.h"
#include "base/text.h"
#include "recipe/reading.h"

#define OWN_DOCKER "the sandbox gets its own Docker, never the host's"

struct mount {
	char *type, *source, *target; /* source may be NULL */
};

static void mount_free(struct mount *m)
{
	free(m->type);
	free(m->source);
	free(m->target);
}
#define AUTO_MOUNT __attribute__((cleanup(mount_free)))

static char **mount_field(struct mount *m, const char *name)
{
	if (strcasecmp(name, "type") == 0)
		return &m->type;
	if (strcasecmp(name, "source") == 0 || strcasecmp(name, "src") == 0)
		return &m->source;
	if (strcasecmp(name, "target") == 0 || strcasecmp(name, "dst") == 0 ||
	    strcasecmp(name, "destination") == 0)
		return &m->target;
	return NULL;
}

/* Takes the next of the fields that commas part, outside double quotes and variables. */
static char *next_field(const char **at)
{
	AUTO_BUF struct buf field = { 0 };
	bool quoted = false, in_variable = false;
	const char *c = *at + strspn(*at, " ");

	for (; *c && (*c != ',' || quoted || in_variable); c++) {
		in_variable = in_variable ? *c != '}' : text_after(c, "${") != NULL;
		if (*c == '"')
			quoted = !quoted;
		else
			buf_putc(&field, *c);
	}
	*at = *c ? c + 1 : c;
	buf_trim(&field);
	return buf_take(&field);
}

/* Variables are replaced field by field, so that a comma in a value adds none. */
static int parse_mount_text(struct reading *in, struct json_object *value, struct mount *m)
{
	for (const char *at = json_object_get_string(value); *at;) {
		AUTO_FREE char *name = next_field(&at);
		char *equals = strchr(name, '='), **field;

		if (!equals)
			continue;
		*equals = '\0';
		field = mount_field(m, name);
		if (field)
			text_replace(field, reading_expand(in, value, equals + 1));
		if (field && !*field)
			return in->e->code;
	}
	return 0;
}

static int parse_mount_object(struct reading *in, struct json_object *value, struct mount *m)
{
	json_object_object_foreach (value, name, member) {
		char **field = member ? mount_field(m, name) : NULL;

		if (field)
			text_replace(field, reading_text(in, member));
		if (field && !*field)
			return in->e->code;
	}
	return 0;
}

static bool parse_mount(struct reading *in, struct json_object *value, struct mount *m)
{
	if ((json_object_is_type(value, json_type_string) && parse_mount_text(in, value, m) < 0) ||
	    (json_object_is_type(value, json_type_object) && parse_mount_object(in, value, m) < 0))
		return false;
	if (!m->target) {
		reading_refuse(in, value, "expected a mount, as in \"type=volume,source=data,target=/data\"");
		return false;
	}
	if (!m->type)
		m->type = xstrdup("volume");
	return true;
}

/* Makes *path tidy. Returns why no files can be put there, or NULL. */
static const char *tidy_place(const struct reading *in, char **path)
{
	if (reading_is_hidden(in, *path))
		return NULL;
	if (**path != '/')
		return "it does not start with /";
	text_replace(path, path_tidy(*path));
	if (strcmp(*path, "/") == 0)
		return "it is the top of the sandbox";
	if (strlen(*path) >= PATH_MAX / 2)
		return "it is longer than the limit of 2047 bytes";
	for (const char *c = *path; *c; c++)
		if ((unsigned char)*c < ' ')
			return "it holds a control character";
	for (const char *const *top = ARGV("/proc", "/sys", "/dev", "/run", "/var/run"); *top; top++)
		if (path_under(*path, *top))
			return "the sandbox makes /proc, /sys, /dev and /run itself";
	return NULL;
}

static int check_workspace(struct reading *in, struct json_object *value, char **path)
{
	const char *why = tidy_place(in, path);

	for (const char *const *top = ARGV("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/var"); *top;
	     top++)
		if (!why && text_is(*path, *top))
			why = "it would hide the image's own files";
	return why ? reading_refuse(in, value, "the repo cannot lie at '%.200s': %s", *path, why) : 0;
}

/* The mount shows only `part` ("/app") of the repo. *moved gets its target if the part cannot lie there. */
static void place_part(struct reading *in, const char *part, char *target, char **moved)
{
	struct recipe *r = in->r;
	const size_t len = strlen(target);

	if (text_ends(target, part) && len > strlen(part)) {
		text_replace(&r->workspace, xstrndup(target, len - strlen(part)));
	} else {
		reading_aside(in, target,
			      "the whole repo is copied, so this part of it keeps its place in the repo");
		*moved = xstrdup(target);
	}
	text_replace(&r->folder, xformat("%s%s", r->workspace, part));
}

static int read_workspace_mount(struct reading *in, struct json_object *value, char **moved)
{
	AUTO_MOUNT struct mount m = { 0 };
	AUTO_FREE char *source = NULL;
	struct recipe *r = in->r;
	const char *above, *part;

	in->property = "workspaceMount";
	if (!parse_mount(in, value, &m))
		return in->e->code;
	source = text_is(m.type, "bind") && m.source ? reading_resolve(in, m.source) : xstrdup(r->root);
	above = path_under(r->root, source);
	part = above ? NULL : path_under(source, r->root);
	if (above)
		text_replace(&m.target, xformat("%s%s", m.target, above));
	if (check_workspace(in, value, &m.target) < 0)
		return in->e->code;
	if (part) {
		place_part(in, part, m.target, moved);
		return check_workspace(in, value, &r->workspace);
	}
	if (!text_is(above, ""))
		reading_aside(in, source, "only the repo is copied into the sandbox");
	text_replace(&r->workspace, xstrdup(m.target));
	text_replace(&r->folder, xstrdup(m.target));
	return 0;
}

static void start_in_workspace(struct reading *in)
{
	reading_aside(in, NULL, "it is not in the repo, so commands start at the top of the repo");
	text_replace(&in->r->folder, xstrdup(in->r->workspace));
}

static int read_workspace_folder(struct reading *in, struct json_object *value, const char *moved)
{
	AUTO_FREE char *folder = NULL;
	struct recipe *r = in->r;

	in->property = "workspaceFolder";
	folder = reading_text(in, value);
	if (!folder)
		return in->e->code;
	if (*folder == '/')
		text_replace(&folder, path_tidy(folder));
	if (moved && path_under(folder, moved))
		text_replace(&folder, xformat("%s%s", r->folder, path_under(folder, moved)));
	if (*folder == '/' && !text_is(folder, r->workspace) && path_under(r->workspace, folder)) {
		text_replace(&r->folder, TAKE(folder));
		return 0;
	}
	if (check_workspace(in, value, &folder) < 0)
		return in->e->code;
	if (!path_under(folder, r->workspace))
		text_replace(&r->workspace, xstrdup(folder));
	text_replace(&r->folder, TAKE(folder));
	return 0;
}

int read_workspace(struct reading *in, struct json_object *json)
{
	struct json_object *mount = json_get(json, "workspaceMount"),
			   *folder = json_get(json, "workspaceFolder");
	AUTO_FREE char *moved = NULL;

	if (mount && !text_is(json_object_get_string(mount), "") && !json_get(json, "dockerComposeFile") &&
	    read_workspace_mount(in, mount, &moved) < 0)
		return in->e->code;
	if (folder && read_workspace_folder(in, folder, moved) < 0)
		return in->e->code;
	if (!json_get(json, "dockerComposeFile") && !path_under(in->r->folder, in->r->workspace))
		start_in_workspace(in);
	return 0;
}

int settle_compose_workspace(struct reading *in, struct json_object *json)
{
	struct recipe *r = in->r;

	in->property = "dockerComposeFile";
	if (check_workspace(in, json_get(json, in->property), &r->workspace) < 0)
		return in->e->code;
	in->property = "workspaceFolder";
	if (!json_get(json, in->property))
		text_replace(&r->folder, xstrdup(r->workspace));
	else if (!path_under(r->folder, r->workspace))
		start_in_workspace(in);
	return 0;
}

bool recipe_has_mount(const struct recipe *r, const char *target)
{
	for (size_t i = 1; i < r->binds.n; i += 2)
		if (text_is(r->binds.v[i], target))
			return true;
	return strv_has(&r->volumes, target);
}

/* The last mount of a target wins. */
static void drop_mount(struct recipe *r, const char *target)
{
	struct strv volumes = { 0 }, binds = { 0 };

	for (size_t i = 0; i < r->volumes.n; i++)
		if (!text_is(r->volumes.v[i], target))
			strv_add(&volumes, r->volumes.v[i]);
	for (size_t i = 0; i + 1 < r->binds.n; i += 2)
		if (!text_is(r->binds.v[i + 1], target))
			STRV_ADD(&binds, r->binds.v[i], r->binds.v[i + 1]);
	strv_free(&r->volumes);
	strv_free(&r->binds);
	r->volumes = volumes;
	r->binds = binds;
}

static bool is_docker_socket(const char *text)
{
	return strstr(text, "/docker.sock") || strstr(text, "/podman.sock");
}

/* Returns why it is left aside, or NULL. */
static const char *add_mount(struct reading *in, struct mount *m)
{
	const bool bind = text_is(m->type, "bind");
	const char *why = tidy_place(in, &m->target);
	struct recipe *r = in->r;

	if (bind && (is_docker_socket(m->target) || (m->source && is_docker_socket(m->source)))) {
		r->docker = true;
		return OWN_DOCKER;
	}
	if (bind && in->origin)
		return "only the repo's own file can ask for files of the host";
	if (why)
		return why;
	if (!bind && !text_is(m->type, "volume") && !text_is(m->type, "tmpfs"))
		return "its type is not one of bind, volume and tmpfs";
	if (bind && (!m->source || !*m->source))
		return "its source is empty";
	if (bind && r->workspace && path_under(r->workspace, m->target))
		return "the repo lies there";
	if (recipe_has_mount(r, m->target))
		drop_mount(r, m->target);
	if (bind)
		strv_own(&r->binds, reading_resolve(in, m->source));
	strv_add(bind ? &r->binds : &r->volumes, m->target);
	return NULL;
}

int read_mounts(struct reading *in, struct json_object *value)
{
	if (reading_expect(in, value, json_type_array, "[\"type=volume,source=data,target=/data\"]") < 0)
		return in->e->code;
	for (size_t i = 0; i < json_object_array_length(value); i++) {
		struct json_object *item = json_object_array_get_idx(value, i);
		AUTO_MOUNT struct mount m = { 0 };
		const char *why;

		if (!parse_mount(in, item ? item : value, &m))
			return in->e->code;
		why = add_mount(in, &m);
		if (why)
			reading_aside(in, m.target, why);
	}
	return 0;
}

/* Its variables are not replaced, so they need no trust. */
int read_run_args(struct reading *in, struct json_object *value)
{
	bool docker = false;

	if (reading_expect(in, value, json_type_array, "[\"--init\"]") < 0)
		return in->e->code;
	for (size_t i = 0; i < json_object_array_length(value); i++) {
		const char *word = json_object_get_string(json_object_array_get_idx(value, i));

		docker = docker || (word && is_docker_socket(word));
	}
	if (json_object_array_length(value))
		reading_aside(
			in, NULL,
			"these are flags for the docker program, and a recipe cannot widen the sandbox");
	if (docker) {
		in->r->docker = true;
		reading_aside(in, "docker.sock", OWN_DOCKER);
	}
	return 0;
}
