#include "data/changes.h"

#include <errno.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

struct changes *changes_new(void)
{
	abort();
}

void changes_service(struct changes *c, const char *name, const char *engine)
{
}

void changes_database(struct changes *c, const char *name, enum change change)
{
}

void changes_table(struct changes *c, const char *name, enum change change, const struct strv *columns,
		   const struct strv *key, int64_t before)
{
}

void changes_row(struct changes *c, const struct cell *old, const struct cell *new)
{
}

bool changes_wants_rows(const struct changes *c)
{
	return 0;
}

void changes_count(struct changes *c, uint64_t inserted, uint64_t updated, uint64_t deleted)
{
}

void changes_schema(struct changes *c, const char *kind, const char *name, const char *old, const char *new)
{
}

void changes_script(struct changes *c, const char *text, size_t len)
{
}

bool changes_wants_script(const struct changes *c)
{
	return 0;
}

void changes_spoil_script(struct changes *c, const char *why)
{
}

void changes_problem(struct changes *c, const char *text)
{
}

struct json_object *changes_end(struct changes *c)
{
	abort();
}

void changes_summary(struct json_object *result, struct strv *lines)
{
}

struct json_object *changes_brief(struct json_object *result)
{
	abort();
}
