/* compose_model.c: the other services, as the dockerd inside is to see them. */
#include <ctype.h>

#include "base/fs.h"
#include "recipe/compose_state.h"

enum { ALIAS_COST = 128 };

struct model {
	struct compose *c;
	struct json_object *services, *workspace;
	const char *name; /* the workspace's */
	struct strv chosen;
	struct err *e;
};

static const char *network_owner(struct json_object *service)
{
	return text_after(json_get_str(service, "network_mode"), "service:");
}

static void depend(struct json_object *service, const char *name)
{
	compose_map(compose_map(service, "depends_on"), name);
}

static int add_alias(struct model *m, struct json_object *service, const char *alias)
{
	struct json_object *networks = compose_map(service, "networks");

	if (!json_object_object_length(networks))
		json_set(networks, "default", NULL);
	json_object_object_foreach (networks, name, old) {
		struct json_object *network = json_is(old, object) ? old : compose_map(networks, name);

		if (!json_is(json_get(network, "aliases"), array))
			json_set(network, "aliases", json_object_new_array());
		json_object_array_add(json_get(network, "aliases"), json_object_new_string(alias));
		if (yaml_spend(&m->c->budget, ALIAS_COST + strlen(alias), m->e) < 0)
			return yaml_blame(service, m->e);
	}
	return 0;
}

/* Puts into depends_on all that implies it. A link's other name becomes an alias. */
static int gather_dependencies(struct model *m, struct json_object *service)
{
	FOR_ITEMS (link, json_get(service, "links")) {
		const char *text = json_object_get_string(link), *colon = strchrnul(text, ':');
		AUTO_FREE char *name = xstrndup(text, (size_t)(colon - text));
		struct json_object *other = json_get(m->services, name);

		depend(service, name);
		if (other && *colon && !text_is(colon + 1, name) && !json_get(other, "network_mode") &&
		    add_alias(m, other, colon + 1) < 0)
			return m->e->code;
	}
	json_object_object_del(service, "links");
	FOR_ITEMS (from, json_get(service, "volumes_from")) {
		const char *text = json_object_get_string(from);
		AUTO_FREE char *name = xstrndup(text, strcspn(text, ":"));

		if (!text_is(name, "container"))
			depend(service, name);
	}
	if (network_owner(service))
		depend(service, network_owner(service));
	return 0;
}

static int choose(struct model *m, const char *name, struct json_object *asker)
{
	struct json_object *service = json_get(m->services, name), *needs;

	if (!service)
		return yaml_fail(asker, m->e, "the Compose files have no service '%.100s'", name);
	if (strv_has(&m->chosen, name))
		return 0;
	if (!json_get_text(service, "image") && !json_get(service, "build"))
		return yaml_fail(service, m->e, "the service %s needs an image or a build", name);
	/* This prefix names a file of the host's. */
	if (text_after(json_get_str(service, "image"), "archive:"))
		return yaml_fail(json_get(service, "image"), m->e,
				 "a service's image must come from a registry");
	if (compose_is_crowded(json_get(service, "volumes")) ||
	    compose_is_crowded(json_get(service, "links")) ||
	    compose_is_crowded(json_get(service, "networks")) ||
	    compose_is_crowded(json_get(json_get(service, "build"), "args")))
		return yaml_fail(service, m->e,
				 "more than the limit of %d volumes, links, networks or build arguments",
				 COMPOSE_ITEMS_MAX);
	strv_add(&m->chosen, name);
	if (gather_dependencies(m, service) < 0)
		return m->e->code;
	needs = compose_map(service, "depends_on");
	json_object_object_foreach (needs, other, old) {
		struct json_object *need = json_is(old, object) ? old : compose_map(needs, other);

		if (!json_get(need, "condition"))
			json_set_text(need, "condition", "service_started");
		if (text_is(other, m->name) ||
		    (text_is(json_object_get_string(json_get(need, "required")), "false") &&
		     (!json_get(m->services, other) || json_get(json_get(m->services, other), "profiles"))))
			json_object_object_del(needs, other);
		else if (choose(m, other, yaml_origin(need) ? need : service) < 0)
			return m->e->code;
	}
	return 0;
}

static bool is_active(const struct model *m, struct json_object *service)
{
	const char *setting = json_get_str(m->c->dotenv, "COMPOSE_PROFILES");
	struct json_object *profiles = json_get(service, "profiles");
	AUTO_STRV struct strv active = { 0 };

	strv_split(&active, setting, strlen(setting), ',');
	FOR_ITEMS (profile, profiles)
		if (strv_has(&active, json_object_get_string(profile)))
			return true;
	return !json_length(profiles) || strv_has(&active, "*");
}

static int choose_all(struct model *m)
{
	const struct strv *named = &m->c->query->run_services;

	if (choose(m, m->name, m->services) < 0)
		return m->e->code;
	for (size_t i = 0; i < named->n; i++)
		if (choose(m, named->v[i], m->services) < 0)
			return m->e->code;
	json_object_object_foreach (m->services, name, service)
		if (!named->n && is_active(m, service) && choose(m, name, NULL) < 0)
			return m->e->code;
	return 0;
}

/* The service at the end of a chain of `network_mode: service:`. */
static struct json_object *network_of(const struct model *m, struct json_object *service)
{
	for (size_t i = 0; i < m->chosen.n && network_owner(service); i++)
		service = json_get(m->services, network_owner(service));
	return service;
}

static bool is_in_sandbox_network(const struct model *m, struct json_object *service)
{
	struct json_object *owner = network_of(m, service);

	for (size_t i = 1; i < m->chosen.n; i++)
		if (json_get(m->c->r->databases, m->chosen.v[i]) &&
		    owner == network_of(m, json_get(m->services, m->chosen.v[i])))
			return true;
	return owner == network_of(m, m->workspace);
}

/* Whether a container uses its volumes or its processes. */
static bool is_borrowed_from(const struct model *m, const char *name)
{
	for (size_t i = 1; i < m->chosen.n; i++) {
		struct json_object *other = json_get(m->services, m->chosen.v[i]);

		FOR_ITEMS (from, json_get(other, "volumes_from")) {
			const char *rest = text_after(json_object_get_string(from), name);

			if (rest && (!*rest || *rest == ':'))
				return true;
		}
		for (const char *const *key = ARGV("pid", "ipc"); *key; key++)
			if (text_is(text_after(json_get_str(other, *key), "service:"), name))
				return true;
	}
	return false;
}

/* Returns how many containers are left. */
static int take_databases(struct model *m)
{
	int left = 0;

	for (size_t i = 1; i < m->chosen.n; i++) {
		const char *name = m->chosen.v[i];
		const int taken = is_borrowed_from(m, name)
					  ? 0
					  : compose_database(m->c, name, json_get(m->services, name), m->e);

		if (taken < 0)
			return taken;
		left += !taken;
	}
	return left;
}

static void join_sandbox_network(struct json_object *service)
{
	json_set_text(service, "network_mode", "host");
	for (const char *const *key = ARGV("networks", "ports", "expose", "sysctls", "mac_address"); *key;
	     key++)
		json_object_object_del(service, *key);
}

/* Rewrites a member that names a path in the repo. False if it lies elsewhere. */
static bool move_inside(const struct model *m, struct json_object *parent, const char *key)
{
	const char *rest = path_below(json_get_str(parent, key), m->c->query->root);
	AUTO_FREE char *inside = rest ? xformat("%s%s", m->c->r->workspace, rest) : NULL;

	if (inside)
		json_set_text(parent, key, inside);
	return rest;
}

/* A named volume that the workspace has too is that folder of the sandbox. */
static void share_volume(const struct model *m, struct json_object *mount)
{
	FOR_ITEMS (own, json_get(m->workspace, "volumes"))
		if (text_is(json_get_text(own, "type"), "volume") &&
		    text_is(json_get_text(own, "source"), json_get_text(mount, "source"))) {
			json_set_text(mount, "type", "bind");
			json_set_text(mount, "source", json_get_text(own, "target"));
			json_object_object_del(mount, "volume");
			return;
		}
}

static void move_mount(const struct model *m, struct json_object *mount)
{
	const char *source = json_get_text(mount, "source"), *above;

	if (compose_is_open(m->c, mount)) {
		json_set_text(mount, "source", compose_bind(m->c, mount, NULL));
		return;
	}
	if (!text_is(json_get_text(mount, "type"), "bind")) {
		share_volume(m, mount);
		return;
	}
	if (move_inside(m, mount, "source") || compose_is_system(source))
		return;
	above = path_below(m->c->query->root, source);
	if (above) {
		AUTO_FREE char *target = xformat("%s%s", json_get_text(mount, "target"), above);

		json_set_text(mount, "target", target);
		json_set_text(mount, "source", m->c->r->workspace);
	} else {
		json_set_text(mount, "source",
			      compose_is_docker_socket(source) ? "/var/run/docker.sock"
							       : compose_bind(m->c, mount, NULL));
	}
}

static void move_context(const struct model *m, struct json_object *parent, const char *key)
{
	if (text_after(json_get_str(parent, key), "/") && !move_inside(m, parent, key)) {
		err_msg(m->e, -EXDEV, "the build's context must be in the repo");
		compose_defer(m->c, parent, m->e);
	}
}

static void move_build(const struct model *m, struct json_object *build)
{
	struct json_object *others = json_get(build, "additional_contexts");

	if (!json_get_text(build, "context"))
		json_set_text(build, "context", json_get_text(build, "x-folder") ?: "/");
	json_object_object_del(build, "x-folder");
	move_inside(m, build, "dockerfile");
	move_context(m, build, "context");
	if (json_is(others, object)) {
		json_object_object_foreach (others, name, path)
			if (path)
				move_context(m, others, name);
	}
}

static int adapt(const struct model *m, const char *name, struct json_object *service)
{
	struct json_object *from = json_get(service, "volumes_from");

	if (compose_environment(m->c, service, true, m->e) < 0 ||
	    compose_guard_build(m->c, json_get(service, "build"), m->e) < 0)
		return m->e->code;
	FOR_ITEMS (mount, json_get(service, "volumes"))
		move_mount(m, mount);
	if (json_get(service, "build"))
		move_build(m, json_get(service, "build"));
	for (size_t i = json_length(from); i--;) {
		const char *rest =
			text_after(json_object_get_string(json_object_array_get_idx(from, i)), m->name);

		if (rest && (!*rest || *rest == ':')) {
			json_object_array_del_idx(from, i, 1);
			compose_aside(m->c, name, "volumes_from",
				      "the workspace is no container; name the volumes");
		}
	}
	for (const char *const *key = ARGV("pid", "ipc"); *key; key++)
		if (text_is(text_after(json_get_str(service, *key), "service:"), m->name))
			json_set_text(service, *key, "host");
	json_object_object_foreach (service, key, value)
		if (text_after(key, "x-") || text_is(key, "profiles") || text_is(key, "develop") ||
		    (json_is(value, object) && !json_object_object_length(value)))
			json_object_object_del(service, key);
	return 0;
}

static bool is_used(struct json_object *services, const char *section, const char *name)
{
	json_object_object_foreach (services, key, service) {
		(void)key;
		FOR_ITEMS (use, json_get(service, section))
			if (text_is(json_get_text(use, "source"), name))
				return true;
		FOR_ITEMS (use, json_get(json_get(service, "build"), section))
			if (text_is(json_get_text(use, "source") ?: json_object_get_string(use), name))
				return true;
	}
	return false;
}

/* What lies outside the repo is copied in. */
static void move_source(const struct model *m, struct json_object *parent, const char *key)
{
	const char *path = json_get_text(parent, key);

	if (!path)
		return;
	if (path_below(path, m->c->query->root) && !text_is(path, m->c->query->root))
		compose_need(m->c, path, parent, m->e);
	if (move_inside(m, parent, key))
		return;
	json_set_text(parent, "source", path);
	json_set_text(parent, key, compose_bind(m->c, parent, NULL));
	json_object_object_del(parent, "source");
}

/* A new dockerd has nothing external, so it makes those too. */
static void add_section(const struct model *m, struct json_object *model, const char *key,
			struct json_object *section)
{
	if (!json_is(section, object))
		return;
	json_object_object_foreach (section, name, entry) {
		if (!json_is(entry, object) ||
		    (!text_is(key, "networks") && !is_used(json_get(model, "services"), key, name)))
			continue;
		json_set(compose_map(model, key), name, json_object_get(entry));
		if (text_is(key, "networks") || text_is(key, "volumes"))
			json_object_object_del(entry, "external");
		move_source(m, entry, "file");
		if (!compose_is_system(json_get_text(compose_bound_device(entry), "device") ?: "/"))
			move_source(m, compose_bound_device(entry), "device");
		if (json_get(entry, "environment")) {
			err_msg(m->e, -ENOTSUP,
				"%s.%.100s cannot come from `environment`, since your variables stay "
				"outside; give it a `file`",
				key, name);
			compose_defer(m->c, entry, m->e);
		}
	}
}

/* Compose reads the model as it does any file, and would look for variables again. */
static void escape_dollars(struct json_object *value)
{
	AUTO_BUF struct buf text = { 0 };

	if (json_is(value, string) && strchr(json_object_get_string(value), '$')) {
		for (const char *p = json_object_get_string(value); *p; p++)
			buf_add(&text, *p == '$' ? "$$" : p, *p == '$' ? 2 : 1);
		json_object_set_string(value, buf_str(&text));
	}
	FOR_ITEMS (item, value)
		escape_dollars(item);
	if (json_is(value, object)) {
		json_object_object_foreach (value, key, member) {
			(void)key;
			escape_dollars(member);
		}
	}
}

static char *project_name(const struct compose *c, struct json_object *project)
{
	const char *given =
		json_get_text(c->dotenv, "COMPOSE_PROJECT_NAME") ?: json_get_text(project, "name");
	AUTO_FREE char *dir = path_absolute(c->query->files.v[0], ".."), *above = path_parent(dir);
	AUTO_FREE char *text = given ? xstrdup(given)
			       : text_is(path_base(dir), ".devcontainer")
				       ? xformat("%s_devcontainer", path_base(above))
				       : xstrdup(path_base(dir));
	struct buf name = { 0 };

	for (const char *p = text; *p; p++)
		if (isalnum((unsigned char)*p) || (name.len && strchr("_-", *p)))
			buf_putc(&name, (char)tolower((unsigned char)*p));
	if (!name.len)
		buf_puts(&name, "workspace");
	return buf_take(&name);
}

static int make_model(struct model *m, struct json_object *project)
{
	AUTO_JSON struct json_object *model = json_object_new_object();
	AUTO_FREE char *name = project_name(m->c, project);
	AUTO_STRV struct strv sharing = { 0 };
	const char *text;

	json_set_text(model, "name", name);
	for (size_t i = 1; i < m->chosen.n; i++)
		if (is_in_sandbox_network(m, json_get(m->services, m->chosen.v[i])))
			strv_add(&sharing, m->chosen.v[i]);
	for (size_t i = 1; i < m->chosen.n; i++) {
		struct json_object *service = json_get(m->services, m->chosen.v[i]);

		if (json_get(m->c->r->databases, m->chosen.v[i]))
			continue;
		if (strv_has(&sharing, m->chosen.v[i]))
			join_sandbox_network(service);
		compose_reach_databases(m->c, service);
		if (adapt(m, m->chosen.v[i], service) < 0)
			return m->e->code;
		json_set(compose_map(model, "services"), m->chosen.v[i], json_object_get(service));
	}
	for (const char *const *key = ARGV("volumes", "networks", "secrets", "configs"); *key; key++)
		add_section(m, model, *key, json_get(project, *key));
	escape_dollars(model);
	/* Read anew, it holds no origins, which point into memory that is about to go. */
	text = json_text(model);
	project = json_read_own(text, strlen(text));
	if (!project)
		return yaml_fail(m->services, m->e, "the services are nested too deeply");
	m->c->r->compose = json_object_new_object();
	json_set_text(m->c->r->compose, "project", name);
	json_set_text(m->c->r->compose, "service", m->name);
	json_set(m->c->r->compose, "model", project);
	return 0;
}

int compose_model(struct compose *c, struct json_object *project, struct err *e)
{
	struct model m = {
		.c = c, .services = json_get(project, "services"), .name = c->query->service, .e = e
	};
	int status;

	m.workspace = json_get(m.services, m.name);
	status = choose_all(&m);
	if (status == 0)
		status = compose_workspace(c, m.workspace, e);
	if (status == 0)
		status = take_databases(&m);
	if (status > 0)
		status = make_model(&m, project);
	strv_free(&m.chosen);
	return status;
}
