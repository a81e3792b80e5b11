#include "recipe/compose_state.h"

enum { SERVICES_MAX = 200 };

static void compose_free(struct compose *c)
{
	json_object_put(c->dotenv);
	json_object_put(c->private_names);
	json_object_put(c->private_values);
	strv_free(&c->drawn);
	free(c->unread_dotenv);
	strv_free(&c->names);
	strv_free(&c->asked);
	strv_free(&c->bound);
}
#define AUTO_COMPOSE __attribute__((cleanup(compose_free)))

static int no_such_service(const struct compose *c, struct json_object *services, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *all = NULL;

	json_object_object_foreach (services, name, service)
		if (service)
			strv_add(&names, name);
	all = strv_join(&names, ", ");
	return yaml_fail(services, e, "there is no service '%.100s'; set `service` to one of: %s",
			 c->query->service, all);
}

static int resolve(struct compose *c, struct err *e)
{
	AUTO_JSON struct json_object *project = NULL;
	struct json_object *services;

	c->dotenv = json_object_new_object();
	c->private_names = json_object_new_object();
	c->private_values = json_object_new_object();
	c->budget = YAML_BUDGET;
	if (compose_load(c, &c->query->files, &project, e) < 0)
		return e->code;
	services = json_get(project, "services");
	if (!services || !json_object_object_length(services))
		return err_msg(e, -EINVAL, "%s:1:1: there is nothing under `services`",
			       compose_shown(c, c->query->files.v[0]));
	if (json_object_object_length(services) > SERVICES_MAX)
		return yaml_fail(services, e, "more than the limit of %d services", SERVICES_MAX);
	if (!json_get(services, c->query->service))
		return no_such_service(c, services, e);
	return compose_model(c, project, e);
}

static const char *first_missing(const struct strv *items, const struct strv *from)
{
	for (size_t i = 0; i < items->n; i++)
		if (!strv_has(from, items->v[i]))
			return items->v[i];
	return NULL;
}

/* The user was asked about the project with no variable set. Their values must not make it reach further. */
static int check_reach(const struct compose *real, struct err *e)
{
	struct compose_query query = *real->query;
	AUTO_RECIPE struct recipe shown = { 0 };
	AUTO_COMPOSE struct compose c = { .query = &query, .r = &shown };
	const char *more;

	query.env = NULL;
	if (resolve(&c, e) < 0)
		return e->code;
	more = first_missing(&real->bound, &c.bound) ?: first_missing(&real->asked, &c.asked);
	if (!more)
		return 0;
	return err_msg(e, -EPERM,
		       "%s: the use of %.200s depends on your variables, so `wks trust` cannot show it; give "
		       "them their values in the project's .env",
		       compose_shown(real, query.files.v[0]), more);
}

/* An initializeCommand may be what writes it. */
static bool lacks_a_file(struct compose *c, struct err *e)
{
	for (const char *const *file = strv_items(&c->query->files); *file; file++)
		if (!file_exists(AT_FDCWD, *file)) {
			err_msg(e, -ENOENT, "the Compose file %s is missing; check dockerComposeFile",
				compose_shown(c, *file));
			compose_defer(c, NULL, e);
			return true;
		}
	return false;
}

int compose_resolve(const struct compose_query *query, struct recipe *r, struct err *e)
{
	AUTO_COMPOSE struct compose c = { .query = query, .r = r };

	if (!query->files.n || !query->service)
		return err_msg(e, -EINVAL, "a Compose recipe needs both dockerComposeFile and service");
	if (lacks_a_file(&c, e))
		return 0;
	if (resolve(&c, e) < 0 || (query->env && c.asked.n && check_reach(&c, e) < 0))
		return e->code;
	r->docker = r->docker || r->compose;
	for (size_t i = 0; i < c.asked.n; i++)
		if (!strv_has(&r->host_variables, c.asked.v[i]))
			strv_add(&r->host_variables, c.asked.v[i]);
	return 0;
}
