/* compose_workspace.c: the service that the sandbox itself stands for. */
#include "base/fs.h"
#include "recipe/compose_state.h"

#define COPIES "/var/lib/wks-binds"

void compose_aside(struct compose *c, const char *service, const char *key, const char *why)
{
	strv_addf(&c->r->aside, "services.%s.%s", service, key);
	strv_add(&c->r->aside, why);
}

bool compose_is_docker_socket(const char *path)
{
	return text_is(path_base(path), "docker.sock");
}

bool compose_is_system(const char *path)
{
	for (const char *const *dir = ARGV("/dev", "/proc", "/sys", "/lib/modules", "/etc/localtime",
					   "/etc/timezone", "/var/lib/docker", "/tmp/.X11-unix");
	     *dir; dir++)
		if (path_below(path, *dir))
			return true;
	return text_is(path, "/");
}

bool compose_is_open(const struct compose *c, struct json_object *mount)
{
	return !c->query->env && yaml_origin(mount) && yaml_origin(mount)->written;
}

const char *compose_bind(struct compose *c, struct json_object *mount, const char *target)
{
	const struct yaml_origin *origin = yaml_origin(mount);
	const char *source = json_get_text(mount, "source");
	const char *asked = origin && origin->written ? origin->written : source;
	struct strv *binds = &c->r->binds;

	strv_add(&c->bound, asked);
	if (!c->query->env)
		source = asked;
	for (size_t i = 0; !target && i < binds->n; i += 2)
		if (text_is(binds->v[i], source))
			return binds->v[i + 1];
	strv_add(binds, source);
	strv_own(binds, target ? xstrdup(target) : xformat(COPIES "/%zu", binds->n / 2));
	return binds->v[binds->n - 1];
}

static int read_env_file(struct compose *c, struct json_object *entry, struct json_object *into,
			 struct json_object *left, struct err *e)
{
	const char *path = json_get_text(entry, "path");
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *inside = NULL;
	const int status = compose_read(c, path, &text, e);

	if (status < 0) {
		if (!text_is(json_object_get_string(json_get(entry, "required")), "false"))
			compose_defer(c, entry, e);
		else if (status != -ENOENT)
			compose_warn(c, "%s", e->msg);
		return 0;
	}
	/* The files after one that is left are left too, so that their order holds. */
	if (!left || (status != FILE_INCLUDED && !json_length(left)))
		return compose_env_text(c, compose_shown(c, path), buf_str(&text),
					text_is(json_get_text(entry, "format"), "raw"), into, e);
	inside = xformat("%s/%s", c->r->workspace, compose_shown(c, path));
	json_object_array_add(left, json_object_new_string(inside));
	if (!json_object_object_length(into))
		return 0;
	/* `environment` is stronger than any file, so it must not hold what this one sets. */
	AUTO_JSON struct json_object *later = json_object_new_object();

	if (compose_env_text(c, compose_shown(c, path), buf_str(&text), true, later, e) == 0) {
		json_object_object_foreach (later, name, value)
			if (value)
				json_object_object_del(into, name);
	}
	return 0;
}

int compose_environment(struct compose *c, struct json_object *service, bool inside, struct err *e)
{
	AUTO_JSON struct json_object *all = json_object_new_object(), *left = json_object_new_array();
	struct json_object *own = compose_map(service, "environment");

	FOR_ITEMS (entry, json_get(service, "env_file"))
		if (read_env_file(c, entry, all, inside ? left : NULL, e) < 0)
			return e->code;
	json_object_object_foreach (own, name, value)
		if (value)
			json_set(all, name, json_object_get(value));
	if (compose_is_crowded(all))
		return yaml_fail(service, e, "more than the limit of %d variables", COMPOSE_ITEMS_MAX);
	json_set(service, "environment", TAKE(all));
	json_object_object_del(service, "env_file");
	if (json_length(left))
		json_set(service, "env_file", TAKE(left));
	return 0;
}

static void add_pairs(struct json_object *map, struct strv *out)
{
	if (!json_is(map, object))
		return;
	json_object_object_foreach (map, name, value)
		if (value)
			strv_setenv(out, name, json_object_get_string(value));
}

static void take_build(struct compose *c, struct json_object *build, struct err *e)
{
	const char *context = json_get_text(build, "context") ?: json_get_str(build, "x-folder");
	AUTO_FREE char *file = path_absolute(context, json_get_text(build, "dockerfile") ?: "Dockerfile");
	struct dockerfile *out = &c->r->build;

	if (json_get(build, "dockerfile_inline")) {
		err_msg(e, -ENOTSUP,
			"the workspace cannot have a dockerfile_inline; move it into a Dockerfile");
		compose_defer(c, build, e);
	} else if (json_get(build, "additional_contexts")) {
		err_msg(e, -ENOTSUP,
			"the workspace's build cannot have additional_contexts; copy from its context");
		compose_defer(c, build, e);
	} else if (!path_below(context, c->query->root) || !path_below(file, c->query->root)) {
		err_msg(e, -EXDEV, "the build's context and Dockerfile must be in the repo");
		compose_defer(c, build, e);
	} else {
		out->file = TAKE(file);
		out->context = xstrdup(context);
		out->target = json_get_text(build, "target") ? xstrdup(json_get_text(build, "target")) : NULL;
		add_pairs(json_get(build, "args"), &out->args);
	}
}

static const char *bind_source(struct json_object *mount)
{
	return text_is(json_get_text(mount, "type"), "bind") ? json_get_text(mount, "source") : NULL;
}

/* The bind of the repo's top, or else of the nearest folder above it. */
static struct json_object *place_workspace(struct compose *c, struct json_object *mounts)
{
	struct json_object *best = NULL;
	const char *rest = NULL;

	FOR_ITEMS (mount, mounts) {
		const char *below =
			bind_source(mount) ? path_below(c->query->root, bind_source(mount)) : NULL;

		if (below && (!rest || below > rest)) {
			best = mount;
			rest = below;
		}
	}
	if (best) {
		free(c->r->workspace);
		c->r->workspace = xformat("%s%s", json_get_text(best, "target"), rest);
	} else if (!c->r->workspace) {
		c->r->workspace = xformat("/workspaces/%s", path_base(c->query->root));
	}
	return best;
}

static void take_mount(struct compose *c, struct json_object *mount)
{
	const char *source = bind_source(mount), *target = json_get_text(mount, "target");
	const char *in_repo = source ? path_below(source, c->query->root) : NULL;
	AUTO_FREE char *key = xformat("volumes[%s]", target);
	struct stat st;

	if (compose_is_open(c, mount)) {
		compose_bind(c, mount, target);
	} else if (!source) {
		strv_add(&c->r->volumes, target);
	} else if (compose_is_docker_socket(source)) {
		c->r->docker = true;
		compose_aside(c, c->query->service, key, "the sandbox has a Docker of its own instead");
	} else if (compose_is_system(source)) {
		compose_aside(c, c->query->service, key, "the sandbox has its own system");
	} else if (path_below(c->query->root, source)) {
		compose_aside(c, c->query->service, key, "the repo lies in one place only");
	} else if (!in_repo || !text_is(in_repo, path_below(target, c->r->workspace))) {
		compose_bind(c, mount, target);
		if (in_repo && stat(source, &st) == 0 && S_ISDIR(st.st_mode))
			compose_warn(c,
				     "%s is a copy of %s, so changes there are not kept; the repo is at %s",
				     target, in_repo + 1, c->r->workspace);
	}
}

static const char *why_aside(const char *key)
{
	if (text_after(key, "x-") ||
	    text_among(key, ARGV("image", "build", "user", "environment", "volumes", "depends_on", "links",
				 "networks", "network_mode", "profiles")))
		return NULL;
	if (text_among(key, ARGV("privileged", "cap_add", "security_opt", "devices", "pid", "ipc",
				 "userns_mode", "sysctls", "cgroup", "gpus", "runtime")))
		return "a recipe cannot widen the sandbox";
	if (text_among(key, ARGV("command", "entrypoint")))
		return "the sandbox runs your command instead; start programs in postStartCommand";
	if (text_among(key, ARGV("ports", "expose")))
		return "ports reach the host through forwardPorts or --publish";
	return "the workspace is the sandbox itself, not a container";
}

int compose_workspace(struct compose *c, struct json_object *service, struct err *e)
{
	struct json_object *mounts = json_get(service, "volumes"), *top = place_workspace(c, mounts);
	const char *user = json_object_get_string(json_get(service, "user"));
	struct recipe *r = c->r;

	if (compose_guard_build(c, json_get(service, "build"), e) < 0)
		return e->code;
	if (json_get(service, "build"))
		take_build(c, json_get(service, "build"), e);
	else
		r->image = xstrdup(json_get_text(service, "image"));
	if (user && *user && !r->container_user)
		r->container_user = xstrdup(user);
	if (compose_environment(c, service, false, e) < 0)
		return e->code;
	add_pairs(json_get(service, "environment"), &r->container_env);
	FOR_ITEMS (mount, mounts)
		if (mount != top || compose_is_open(c, mount))
			take_mount(c, mount);
	json_object_object_foreach (service, key, value)
		if (value && why_aside(key))
			compose_aside(c, c->query->service, key, why_aside(key));
	return 0;
}
