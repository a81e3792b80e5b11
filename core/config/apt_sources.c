#include "config/apt_sources.h"

#include <strings.h>

#include "base/text.h"

enum { URI_MAX = 2000 };
#define BLANKS " \t\r"

enum field { TYPES, URIS, SUITES, COMPONENTS, ARCHITECTURES, SIGNED_BY, ENABLED, OTHER, FIELDS };

struct entry {
	struct strv fields[FIELDS];
};

static void add_words(struct strv *out, const char *text, const char *between)
{
	while (*(text += strspn(text, between))) {
		size_t len = strcspn(text, between);

		strv_own(out, xstrndup(text, len));
		text += len;
	}
}

static const char *skip_bom(const char *text)
{
	return text_after(text, "\xef\xbb\xbf") ? text + 3 : text;
}

char *apt_uri_clean(const char *text)
{
	size_t scheme = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789+-"), len = strlen(text);

	if (!scheme || !text_after(text + scheme, ":/") || len > URI_MAX)
		return NULL;
	for (const unsigned char *c = (const unsigned char *)text; *c; c++)
		if (*c <= ' ' || *c == 0x7f || *c == '"' || *c == '#')
			return NULL;
	while (text[len - 1] == '/')
		len--;
	return len > scheme + 1 ? xstrndup(text, len) : NULL;
}

char *apt_uri_without_login(const char *uri)
{
	const char *host = strstr(uri, "://"), *at;

	if (!host)
		return xstrdup(uri);
	host += 3;
	at = memrchr(host, '@', strcspn(host, "/"));
	return xformat("%.*s%s", (int)(host - uri), uri, at ? at + 1 : host);
}

static enum apt_signer signer_of(const struct strv *keys)
{
	for (size_t i = 0; i < keys->n; i++)
		if (strstr(keys->v[i], "/debian-archive-"))
			return SIGNER_DEBIAN;
	return keys->n ? SIGNER_OTHER : SIGNER_ANY;
}

static bool is_wanted(const struct strv *f)
{
	static const char *const off[] = { "no", "false", "off", "without", "disable", "0" };

	for (size_t i = 0; f[ENABLED].n && i < COUNT(off); i++)
		if (strcasecmp(f[ENABLED].v[0], off[i]) == 0)
			return false;
	return strv_has(&f[TYPES], "deb") && strv_has(&f[COMPONENTS], "main") &&
	       (!f[ARCHITECTURES].n || strv_has(&f[ARCHITECTURES], "amd64"));
}

/* Adds what the entry says, and empties it. */
static void entry_end(struct entry *entry, struct apt_sources *out)
{
	struct strv *f = entry->fields;
	size_t uris = is_wanted(f) ? f[URIS].n : 0;
	enum apt_signer signer = signer_of(&f[SIGNED_BY]);

	for (size_t u = 0; u < uris; u++) {
		AUTO_FREE char *uri = apt_uri_clean(f[URIS].v[u]);

		for (size_t s = 0; uri && s < f[SUITES].n && out->n < APT_SOURCES_MAX; s++) {
			out->v = xresize(out->v, out->n + 1, sizeof(*out->v));
			out->v[out->n++] =
				(struct apt_source){ xstrdup(uri), xstrdup(f[SUITES].v[s]), signer };
		}
	}
	for (size_t i = 0; i < FIELDS; i++)
		strv_free(&f[i]);
	*entry = (struct entry){ 0 };
}

static void read_options(const char *text, struct entry *entry)
{
	AUTO_STRV struct strv options = { 0 };

	add_words(&options, text, BLANKS);
	for (size_t i = 0; i < options.n; i++) {
		const char *value;

		if ((value = text_after(options.v[i], "arch=")))
			add_words(&entry->fields[ARCHITECTURES], value, ",");
		else if ((value = text_after(options.v[i], "signed-by=")))
			add_words(&entry->fields[SIGNED_BY], value, ",");
	}
}

static void read_line(char *line, struct entry *entry)
{
	AUTO_STRV struct strv words = { 0 };

	line[strcspn(line, "#")] = '\0';
	line += strspn(line, BLANKS);
	if (!text_after(line, "deb") || !strspn(line + 3, BLANKS))
		return;
	line += 3 + strspn(line + 3, BLANKS);
	if (*line == '[') {
		char *end = strchr(line, ']');

		if (!end)
			return;
		*end = '\0';
		read_options(line + 1, entry);
		line = end + 1;
	}
	strv_add(&entry->fields[TYPES], "deb");
	add_words(&words, line, BLANKS "\"");
	for (size_t i = 0; i < words.n; i++)
		strv_add(&entry->fields[i == 0 ? URIS : i == 1 ? SUITES : COMPONENTS], words.v[i]);
}

void apt_sources_parse_lines(const char *text, struct apt_sources *out)
{
	AUTO_STRV struct strv lines = { 0 };
	struct entry entry = { 0 };

	add_words(&lines, skip_bom(text), "\n");
	for (size_t i = 0; i < lines.n; i++) {
		read_line(lines.v[i], &entry);
		entry_end(&entry, out);
	}
}

static enum field field_named(const char *name)
{
	static const char *const names[OTHER] = { "Types",         "URIs",      "Suites", "Components",
						  "Architectures", "Signed-By", "Enabled" };
	enum field field = TYPES;

	while (field < OTHER && strcasecmp(name, names[field]) != 0)
		field++;
	return field;
}

void apt_sources_parse_deb822(const char *text, struct apt_sources *out)
{
	AUTO_FREE char *copy = xstrdup(skip_bom(text));
	struct entry entry = { 0 };
	enum field field = OTHER;

	for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
		if (*line == '#')
			continue;
		if (!line[strspn(line, BLANKS)]) {
			entry_end(&entry, out);
			field = OTHER;
			continue;
		}
		if (!strspn(line, BLANKS))
			field = field_named(strsep(&line, ":"));
		if (line)
			add_words(&entry.fields[field], line, BLANKS);
	}
	entry_end(&entry, out);
}

void apt_sources_free(struct apt_sources *sources)
{
	for (size_t i = 0; i < sources->n; i++) {
		free(sources->v[i].uri);
		free(sources->v[i].suite);
	}
	free(sources->v);
	*sources = (struct apt_sources){ 0 };
}

/* The first URI that follows `start` at the beginning of a line. */
static char *first_uri(const char *text, const char *start)
{
	AUTO_STRV struct strv lines = { 0 };
	char *uri = NULL;

	add_words(&lines, skip_bom(text), "\n");
	for (size_t i = 0; i < lines.n && !uri; i++) {
		const char *rest = text_after(lines.v[i], start);
		AUTO_STRV struct strv words = { 0 };

		add_words(&words, rest ? rest : "", BLANKS "\"'");
		if (words.n)
			uri = apt_uri_clean(words.v[0]);
	}
	return uri;
}

char *apt_mirror_list_first(const char *text)
{
	return first_uri(text, "");
}

char *debootstrap_default_mirror(const char *script)
{
	return first_uri(script, "DEF_MIRROR=");
}
