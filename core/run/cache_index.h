/* cache_index.h: what a repo's cache holds. It lives in PLACE_CACHE/folders/<key>/:
 *   index     the cached folders' entries, and the source files as the run that saved them left them
 *   data/     a file for each body, under a random name, so that no path of a guest's reaches the host's disk
 *   lock      shared by readers; a save holds it alone, writes new bodies, and then renames the index
 *   pending   shared by the runs that are about to save
 *   problem   why the last save failed */
#pragma once

#include "repo/oid.h"
#include "wire/files.h"

struct cache_item {
	char *path; /* from the top of the repo; "~/" leads one in the sandbox's home */
	int64_t mtime;
	/* Of a cached entry. */
	enum entry_kind kind;
	mode_t mode;
	uint64_t size, body;
	/* Of a source file (repo/sources.h). */
	uint64_t version;
	struct oid id;
	bool flag; /* for the list's owner; not saved */
};

struct cache_list {
	struct cache_item *v;
	size_t n, cap;
};

struct cache_item *cache_list_add(struct cache_list *l, const struct cache_item *item, const char *path);
void cache_list_sort(struct cache_list *l); /* of equal paths, one stays */
struct cache_item *cache_list_find(const struct cache_list *l, const char *path);
void cache_list_free(struct cache_list *l);
#define AUTO_CACHE_LIST __attribute__((cleanup(cache_list_free)))

struct cache_index {
	uint64_t generation; /* random; 0 when nothing is saved */
	struct cache_list entries, sources;
};

void cache_index_format(const struct cache_index *x, struct buf *out);
bool cache_index_parse(const void *data, size_t len, struct cache_index *out);
/* One that is missing or damaged is empty. */
void cache_index_read(int dir, struct cache_index *out);
uint64_t cache_index_generation(int dir); /* reads no more than that */
void cache_index_free(struct cache_index *x);
#define AUTO_CACHE_INDEX __attribute__((cleanup(cache_index_free)))

struct body_path {
	char s[24];
};
struct body_path cache_body_path(uint64_t body);
