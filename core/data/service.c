#include "data/service.h"

#include <errno.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int services_resolve(const char *root, const struct settings *settings, const struct recipe *recipe,
		     struct services *out, struct err *e)
{
	*out = (struct services){ 0 };
	return 0;
}

void services_free(struct services *all)
{
}

void services_digest(const struct services *all, struct digest *d)
{
}

void services_inputs(const struct services *all, struct strv *globs)
{
}

void services_variables(const struct services *all, const char *workspace, struct strv *env)
{
}

int services_name(const struct services *all, const struct data_site *d, struct err *e)
{
	return 0;
}

void service_databases(const struct service *s, struct strv *names)
{
}

void service_seeds(const struct service *s, const char *database, struct strv *paths)
{
}

const char *service_import(const struct service *s, const char *database)
{
	return NULL;
}

void services_release(const struct services *all)
{
}
