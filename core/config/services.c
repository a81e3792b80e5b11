/* services.c: the setting `services`. A new service is a row of `known`. */
#include <errno.h>

#include "base/text.h"
#include "config/jsonc.h"
#include "config/key_types.h"

enum { MEMBERS_MAX = 16 };

static const struct service {
	const char *name;
	struct member {
		const char *name;
		int (*check)(struct json_object *value, struct err *e);
	} members[MEMBERS_MAX];
} known[] = {
	{ .name = "docker" },
};

static const struct service *service_named(const char *name, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *listed = NULL;
	const char *near;

	for (size_t i = 0; i < COUNT(known); i++) {
		if (text_is(known[i].name, name))
			return &known[i];
		strv_add(&names, known[i].name);
	}
	near = text_nearest(name, strv_items(&names));
	listed = strv_join(&names, ", ");
	if (near)
		err_msg(e, -EINVAL, "unknown service '%.100s'; did you mean '%s'?", name, near);
	else
		err_msg(e, -EINVAL, "unknown service '%.100s'; this version of wks has: %s", name, listed);
	return NULL;
}

static int check_member(const struct service *service, const char *name, struct json_object *value,
			struct err *e)
{
	const char *names[MEMBERS_MAX + 1] = { 0 }, *near;

	for (size_t i = 0; i < MEMBERS_MAX && service->members[i].name; i++) {
		names[i] = service->members[i].name;
		if (text_is(names[i], name))
			return service->members[i].check(value, e) < 0
				       ? err_wrap(e, "%s.%s", service->name, name)
				       : 0;
	}
	near = text_nearest(name, names);
	if (near)
		return err_msg(e, -EINVAL, "%s has no setting '%.100s'; did you mean '%s'?", service->name,
			       name, near);
	return err_msg(e, -EINVAL, "%s has no setting '%.100s'; remove it", service->name, name);
}

/* After a failure, *blamed is the value at fault. */
static int put_service(struct strv *services, const char *name, struct json_object *object,
		       struct json_object **blamed, struct err *e)
{
	const struct service *service = service_named(name, e);
	AUTO_JSON struct json_object *kept = json_object_new_object();

	*blamed = object;
	if (!service)
		return e->code;
	if (!json_object_is_type(object, json_type_object))
		return err_msg(e, -EINVAL, "%s: expected an object, as in \"%s\": {}", name, name);
	json_object_object_foreach (object, member, value) {
		if (!value || text_after(member, "//"))
			continue;
		if (check_member(service, member, value, e) < 0) {
			*blamed = value;
			return e->code;
		}
		json_set(kept, member, json_object_get(value));
	}
	if (strlen(json_text(kept)) > SERVICE_TEXT_MAX)
		return err_msg(e, -E2BIG, "%s: larger than the limit of %s", name,
			       text_size(SERVICE_TEXT_MAX).s);
	strv_setenv(services, name, json_text(kept));
	return 0;
}

int services_read(const char *file, struct json_object *object, struct strv *services, struct err *e)
{
	struct json_object *blamed;

	if (!json_object_is_type(object, json_type_object)) {
		err_msg(e, -EINVAL, "services: expected an object, as in {\"docker\": {}}");
		return jsonc_blame(file, object, e);
	}
	json_object_object_foreach (object, name, value) {
		if (value && !text_after(name, "//") && put_service(services, name, value, &blamed, e) < 0) {
			err_wrap(e, "services");
			return jsonc_blame(file, blamed, e);
		}
	}
	return 0;
}

static int services_set(const struct key *key, void *field, const char *text, struct err *e)
{
	const char *equals = strchrnul(text, '=');
	AUTO_FREE char *name = xstrndup(text, (size_t)(equals - text));
	AUTO_JSON struct json_object *object = *equals ? json_read_own(equals + 1, strlen(equals + 1)) : NULL;
	struct json_object *blamed;

	(void)key;
	return put_service(field, name, object, &blamed, e);
}

static void services_merge(void *field, const void *from)
{
	strv_merge_env(field, from);
}

const struct key_type services_type = { true, services_set, services_merge, list_texts, list_release };
