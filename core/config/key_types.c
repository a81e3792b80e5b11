#include "config/key_types.h"

#include <errno.h>
#include <inttypes.h>

#include "base/paths.h"
#include "base/text.h"

const char *const isolation_names[] = {
	[ISOLATION_AUTO] = "auto",         [ISOLATION_VM] = "vm", [ISOLATION_KVM] = "kvm",
	[ISOLATION_EMULATED] = "emulated", [ISOLATION_NS] = "ns", NULL,
};

const char *isolation_name(enum isolation isolation)
{
	return isolation_names[isolation];
}

static char *trimmed(const char *text)
{
	AUTO_BUF struct buf out = { 0 };

	buf_puts(&out, text + strspn(text, " \t"));
	buf_trim(&out);
	return buf_take(&out);
}

/* The field of isolation is the whole struct settings, since "auto" and "not set" differ. */
static int isolation_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	const char *near = text_nearest(word, isolation_names);
	struct settings *s = field;

	(void)key;
	for (size_t i = 0; isolation_names[i]; i++)
		if (strcasecmp(word, isolation_names[i]) == 0) {
			s->isolation = (enum isolation)i;
			s->isolation_named = true;
			return 0;
		}
	return err_msg(e, -EINVAL, "'%s' is not one of auto, vm, kvm, emulated and ns%s%s%s", text,
		       near ? "; did you mean '" : "", near ? near : "", near ? "'?" : "");
}

static void isolation_merge(void *field, const void *from)
{
	const struct settings *other = from;
	struct settings *s = field;

	if (other->isolation_named || other->isolation != ISOLATION_AUTO) {
		s->isolation = other->isolation;
		s->isolation_named = true;
	}
}

static void isolation_texts(const void *field, struct strv *out)
{
	const struct settings *s = field;

	if (s->isolation_named || s->isolation != ISOLATION_AUTO)
		strv_add(out, isolation_name(s->isolation));
}

static int count_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	uint64_t value;

	if (!parse_count(word, key->max, &value) || value < key->min)
		return err_msg(e, -EINVAL, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
			       key->min, key->max);
	*(unsigned *)field = (unsigned)value;
	return 0;
}

static void count_merge(void *field, const void *from)
{
	if (*(const unsigned *)from)
		*(unsigned *)field = *(const unsigned *)from;
}

static void count_texts(const void *field, struct strv *out)
{
	if (*(const unsigned *)field)
		strv_addf(out, "%u", *(const unsigned *)field);
}

static int size_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	uint64_t value;

	if (!parse_size(word, &value))
		return err_msg(e, -EINVAL, "'%s' is not a size such as 512M, 1.5G or 20G", text);
	if (value && value < MB && !word[strspn(word, "0123456789.")])
		return err_msg(e, -EINVAL, "'%s' has no unit; did you mean \"%s%c\"?", text, word,
			       value < 256 ? 'G' : 'M');
	if (value < key->min || value > key->max)
		return err_msg(e, -EINVAL, "'%s' is not between %s and %s", text, text_size(key->min).s,
			       text_size(key->max).s);
	*(uint64_t *)field = (value + MB - 1) / MB * MB;
	return 0;
}

static void size_merge(void *field, const void *from)
{
	if (*(const uint64_t *)from)
		*(uint64_t *)field = *(const uint64_t *)from;
}

static void size_texts(const void *field, struct strv *out)
{
	if (*(const uint64_t *)field)
		strv_addf(out, "%" PRIu64, *(const uint64_t *)field);
}

static int bound_set(const struct key *key, void *field, const char *text, struct err *e)
{
	struct bound *bound = field;

	if (count_set(key, &bound->value, text, e) < 0)
		return e->code;
	bound->set = true;
	return 0;
}

static void bound_merge(void *field, const void *from)
{
	if (((const struct bound *)from)->set)
		*(struct bound *)field = *(const struct bound *)from;
}

static void bound_texts(const void *field, struct strv *out)
{
	const struct bound *bound = field;

	if (bound->set)
		strv_addf(out, "%u", bound->value);
}

/* The field is a uint64_t of milliseconds, as are the key's bounds. */
static int duration_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *word = trimmed(text);
	int64_t ms;

	if (!parse_duration(word, &ms))
		return err_msg(e, -EINVAL, "'%s' is not a time such as 90s, 30m, 12h or 7d", text);
	if ((uint64_t)ms < key->min || (uint64_t)ms > key->max)
		return err_msg(e, -EINVAL, "'%s' is not between %s and %" PRIu64 "d", text,
			       text_duration((int64_t)key->min).s, key->max / DAY_MS);
	*(uint64_t *)field = (uint64_t)ms;
	return 0;
}

static void duration_texts(const void *field, struct strv *out)
{
	if (*(const uint64_t *)field)
		strv_addf(out, "%" PRIu64 "ms", *(const uint64_t *)field);
}

static void string_release(void *field)
{
	free(*(char **)field);
}

static void string_merge(void *field, const void *from)
{
	if (!*(char *const *)from)
		return;
	string_release(field);
	*(char **)field = xstrdup(*(char *const *)from);
}

static int string_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	string_merge(field, &text);
	return 0;
}

static int path_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_FREE char *path = text_after(text, "~/") ? xformat("%s%s", home_dir(), text + 1) : xstrdup(text);

	(void)key;
	if (path[0] != '/')
		return err_msg(e, -EINVAL, "'%s' is not a full path; start it with / or ~/", text);
	string_merge(field, &path);
	return 0;
}

static void string_texts(const void *field, struct strv *out)
{
	if (*(char *const *)field)
		strv_add(out, *(char *const *)field);
}

static int list_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	if (!strv_has(field, text))
		strv_add(field, text);
	return 0;
}

static void list_merge(void *field, const void *from)
{
	for (const char *const *item = strv_items(from); *item; item++)
		if (!strv_has(field, *item))
			strv_add(field, *item);
}

void list_texts(const void *field, struct strv *out)
{
	strv_add_all(out, strv_items(field));
}

void list_release(void *field)
{
	strv_free(field);
}

const struct key_type isolation_type = { false, isolation_set, isolation_merge, isolation_texts, NULL };
const struct key_type count_type = { false, count_set, count_merge, count_texts, NULL };
const struct key_type size_type = { false, size_set, size_merge, size_texts, NULL };
const struct key_type bound_type = { false, bound_set, bound_merge, bound_texts, NULL };
const struct key_type duration_type = { false, duration_set, size_merge, duration_texts, NULL };
const struct key_type string_type = { false, string_set, string_merge, string_texts, string_release };
const struct key_type path_type = { false, path_set, string_merge, string_texts, string_release };

/* Steps keep their order, and may repeat. */
static int steps_set(const struct key *key, void *field, const char *text, struct err *e)
{
	if (key->check(text, e) < 0)
		return e->code;
	strv_add(field, text);
	return 0;
}

static void steps_merge(void *field, const void *from)
{
	strv_add_all(field, strv_items(from));
}

const struct key_type steps_type = { true, steps_set, steps_merge, list_texts, list_release };
const struct key_type list_type = { true, list_set, list_merge, list_texts, list_release };
/* A list of KEY=VALUE, which files write as an object. */
const struct key_type pairs_type = { true, list_set, list_merge, list_texts, list_release };

/* Stores one spelling: no "./", and no slash at either end. */
static int folders_set(const struct key *key, void *field, const char *text, struct err *e)
{
	AUTO_STRV struct strv parts = { 0 }, plain = { 0 };
	AUTO_FREE char *path = NULL;

	(void)key;
	strv_split(&parts, text, strlen(text), '/');
	for (size_t i = 0; i < parts.n; i++)
		if (!text_is(parts.v[i], "."))
			strv_add(&plain, parts.v[i]);
	path = strv_join(&plain, "/");
	if (!*path || text_is(path, "~") || strv_has(&plain, "..") || strv_has(&plain, ".git") ||
	    (*text == '/' && plain.n > 1) || (*path == '~' && !text_after(text, "~/")) || *path == '$')
		return err_msg(
			e, -EINVAL,
			"'%s' cannot be cached; name a folder from the top of the repo, as in \"build\", "
			"or in the sandbox's home, as in \"~/.cache/go-build\"",
			text);
	if (strpbrk(path, "*?[\\"))
		return err_msg(e, -EINVAL, "'%s' is a pattern; name each folder in full", text);
	if (!strv_has(field, path))
		strv_add(field, path);
	return 0;
}

const struct key_type folders_type = { true, folders_set, list_merge, list_texts, list_release };
