/* schema.h: the table of settings. A new setting is a field of struct settings and a row of `keys`. */
#pragma once

#include "config/json.h"
#include "config/settings.h"

enum { SETTING_ITEMS_MAX = 1000, SETTING_TEXT_MAX = 1024 };

/* Who may set a key. Until a row says otherwise, a repo needs the user's trust for it. */
enum key_reach { KEY_NEEDS_TRUST, KEY_HARMLESS, KEY_USER_ONLY };

struct key;

/* How one kind of field is read, merged and written. */
struct key_type {
	bool is_list;
	/* Checks a value, or one item of a list, and stores it. */
	int (*set)(const struct key *key, void *field, const char *text, struct err *e);
	/* Lays `from` over field, if it is set. */
	void (*merge)(void *field, const void *from);
	/* The texts from which set() makes the same field; none if it is not set. */
	void (*texts)(const void *field, struct strv *out);
	void (*release)(void *field); /* or NULL */
};

struct key {
	const char *name; /* "pool.size" is the member "size" of the object "pool" */
	const struct key_type *type;
	size_t offset; /* in struct settings */
	enum key_reach reach;
	uint64_t min, max; /* of a number or size */
	int (*check)(const char *text, struct err *e); /* of text */
	const char *request; /* what a repo asks for with one value, for people */
	bool may_be_off; /* false stands for "off", and true for the default */
	bool is_switch; /* true and false stand for those words */
	/* For editors: */
	const char *about, *about_group; /* the latter in a group's first row */
	const char *pattern; /* a regular expression that each good text matches, or NULL */
	const char *const *examples; /* ends with NULL; or NULL */
};

extern const struct key keys[]; /* ends with a NULL name */

static inline void *key_field(const struct key *key, const struct settings *s)
{
	return (char *)s + key->offset;
}

/* The key of that name, or NULL with the reason and perhaps a suggestion. */
const struct key *key_find(const char *name, struct err *e);
/* Sets every member of an object from jsonc_parse() of the file `name`. */
int settings_read(const char *name, struct json_object *object, bool from_repo, struct settings *out,
		  struct err *e);
