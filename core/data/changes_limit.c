/* changes_limit.c: making a finished result smaller. */
#include <string.h>

#include "data/changes.h"

/* A table's rows or a database's schema, and where to count what is left out of it. */
struct list {
	struct json_object *items, *counter;
	const char *key;
	size_t kept;
};

struct budget {
	size_t room;
	struct list *lists;
	size_t count, cap;
};

static size_t size_of(struct json_object *json)
{
	return json ? strlen(json_text(json)) : 0;
}

static bool spend(struct budget *b, size_t size)
{
	if (size > b->room)
		return false;
	b->room -= size;
	return true;
}

static void cut(const struct list *l)
{
	const size_t extra = l->items ? json_object_array_length(l->items) - l->kept : 0;

	if (!extra)
		return;
	json_object_array_del_idx(l->items, l->kept, extra);
	json_set_int(l->counter, l->key, json_get_int(l->counter, l->key) + (int64_t)extra);
}

static struct list list_of(struct json_object *holder, const char *name, struct json_object *counter,
			   const char *key)
{
	return (struct list){ changes_length(holder, name) ? json_get(holder, name) : NULL, counter, key, 0 };
}

static struct json_object *next_of(const struct list *l)
{
	return l->items ? json_object_array_get_idx(l->items, l->kept) : NULL;
}

static void defer(struct budget *b, struct list l)
{
	if (b->count == b->cap) {
		b->cap = b->cap ? b->cap * 2 : 64;
		b->lists = xresize(b->lists, b->cap, sizeof(*b->lists));
	}
	b->lists[b->count++] = l;
}

static void keep_tables(struct budget *b, struct json_object *service, struct json_object *database)
{
	struct list tables = list_of(database, "tables", service, "omitted_tables");
	struct json_object *table;

	for (; (table = next_of(&tables)) && spend(b, size_of(table) - size_of(json_get(table, "rows")));
	     tables.kept++)
		defer(b, list_of(table, "rows", table, "rows_over_limit"));
	cut(&tables);
}

static void keep_databases(struct budget *b, struct json_object *service)
{
	struct list all = list_of(service, "databases", service, "omitted_databases");
	struct json_object *d;

	for (; (d = next_of(&all)) &&
	       spend(b, size_of(d) - size_of(json_get(d, "tables")) - size_of(json_get(d, "schema")));
	     all.kept++) {
		defer(b, list_of(d, "schema", service, "omitted_schema"));
		keep_tables(b, service, d);
	}
	cut(&all);
}

void changes_limit(struct json_object *result, size_t bytes)
{
	struct budget b = { .room = bytes / 2 };
	bool grew = true;

	if (size_of(json_get(result, "services")) <= bytes)
		return;
	for (size_t i = 0; i < changes_length(result, "services"); i++)
		keep_databases(&b, changes_item(result, "services", i));
	b.room += bytes - bytes / 2;
	for (size_t round = 0; grew; round++) {
		grew = false;
		for (struct list *l = b.lists; l < b.lists + b.count; l++)
			if (l->kept == round && next_of(l) && spend(&b, size_of(next_of(l)))) {
				l->kept++;
				grew = true;
			}
	}
	for (size_t i = 0; i < b.count; i++)
		cut(&b.lists[i]);
	free(b.lists);
}
