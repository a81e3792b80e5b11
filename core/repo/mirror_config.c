/* The user's git settings, and the few of them that a sandbox gets. */
#include <fnmatch.h>
#include <pwd.h>
#include <strings.h>

#include "base/paths.h"
#include "repo/mirror.h"

/* None of these names a program, a file of the host or a secret. */
static const char *const shared_keys[] = {
	"user.name",
	"user.email",
	"core.autocrlf",
	"core.eol",
	"core.safecrlf",
	"core.symlinks",
	"core.quotepath",
	"core.whitespace",
	"core.abbrev",
	"core.commentchar",
	"core.sparsecheckout",
	"core.sparsecheckoutcone",
	"extensions.partialclone",
	"init.defaultbranch",
	"pull.rebase",
	"pull.ff",
	"push.default",
	"merge.conflictstyle",
	"merge.ff",
	"status.showuntrackedfiles",
	"status.renames",
	"diff.renames",
	"diff.ignoresubmodules",
	"remote.pushdefault",
	"remote.*.url",
	"remote.*.pushurl",
	"remote.*.fetch",
	"remote.*.push",
	"remote.*.tagopt",
	"remote.*.promisor",
	"remote.*.partialclonefilter",
	"branch.*.remote",
	"branch.*.pushremote",
	"branch.*.merge",
	"branch.*.rebase",
	"submodule.active",
	"submodule.*.url",
	"submodule.*.active",
	"submodule.*.branch",
	"submodule.*.ignore",
};

/* Stand-ins for git-lfs, so that a checked-out file still matches its pointer after a touch, and a commit
 * holds a pointer. A real git-lfs sets filter.lfs.process, which git prefers. */
#define LFS_START \
	"set -e; d=$(git rev-parse --git-common-dir)/lfs; mkdir -p \"$d\"; t=$(mktemp \"$d/XXXXXX\"); " \
	"trap 'rm -f \"$t\"' EXIT; cat >\"$t\"; v='version https://git-lfs.github.com/spec/v1'; " \
	"place() { f=$d/objects/$(echo \"$1\" | cut -c1-2)/$(echo \"$1\" | cut -c3-4)/$1; }; "
static const char lfs_clean[] = LFS_START
	"if [ ! -s \"$t\" ] || head -c 42 \"$t\" | grep -qxF \"$v\"; then cat \"$t\"; exit; fi; "
	"o=$(sha256sum <\"$t\" | cut -c1-64); echo \"$v\"; echo \"oid sha256:$o\"; "
	"echo \"size $(wc -c <\"$t\")\"; place \"$o\"; mkdir -p \"$(dirname \"$f\")\"; mv \"$t\" \"$f\"";
static const char lfs_smudge[] = LFS_START "place \"$(head -c 200 \"$t\" | sed -n 's/^oid sha256://p')\"; "
					   "if [ -f \"$f\" ]; then cat \"$f\"; else cat \"$t\"; fi";

/* A key with no value means true. */
static const char *value_of(const char *setting)
{
	const char *newline = strchr(setting, '\n');

	return newline ? newline + 1 : "true";
}

static bool key_matches(const char *setting, const char *pattern)
{
	AUTO_FREE char *key = xstrndup(setting, strcspn(setting, "\n"));

	return fnmatch(pattern, key, 0) == 0;
}

const char *config_get(const struct clone *c, const char *key)
{
	for (size_t i = c->config.n; i-- > 0;) {
		const char *rest = text_after(c->config.v[i], key);

		if (rest && (!*rest || *rest == '\n'))
			return value_of(rest);
	}
	return NULL;
}

static bool is_true(const char *value)
{
	return !strcasecmp(value, "true") || !strcasecmp(value, "yes") || !strcasecmp(value, "on") ||
	       strtol(value, NULL, 10) != 0;
}

bool config_flag(const struct clone *c, const char *key, bool otherwise)
{
	const char *value = config_get(c, key);

	return value ? is_true(value) : otherwise;
}

bool config_has_filter(const struct clone *c, const char *name)
{
	AUTO_FREE char *lead = name ? xformat("filter.%s.", name) : xstrdup("filter.");

	for (size_t i = 0; i < c->config.n; i++)
		if (text_after(c->config.v[i], lead))
			return true;
	return false;
}

char *config_user_dir(void)
{
	const char *xdg = getenv("XDG_CONFIG_HOME");

	return xdg && *xdg ? xformat("%s/git", xdg) : xformat("%s/.config/git", home_dir());
}

static char *path_from(const char *dir, const char *path)
{
	const size_t lead = strcspn(path, "/");
	AUTO_FREE char *name = *path == '~' ? xstrndup(path + 1, lead - 1) : NULL;
	struct passwd entry, *user = NULL;
	char room[4096];

	if (name && !*name)
		return xformat("%s%s", home_dir(), path + lead);
	if (name && getpwnam_r(name, &entry, room, sizeof(room), &user) == 0 && user)
		return xformat("%s%s", user->pw_dir, path + lead);
	return path[0] == '/' ? xstrdup(path) : xformat("%s/%s", dir, path);
}

char *config_user_file(const struct clone *c, const char *key, const char *usual)
{
	AUTO_FREE char *dir = config_user_dir(), *lead = xformat("%s\n", key);

	for (size_t i = c->config.n; i-- > 0;) {
		const char *value = text_after(c->config.v[i], lead);
		const char *optional = value ? text_after(value, ":(optional)") : NULL;
		AUTO_FREE char *path = value ? path_from(c->top, optional ? optional : value) : NULL;

		/* A setting that names a missing file so counts as not made. */
		if (path && (!optional || file_exists(AT_FDCWD, path)))
			return TAKE(path);
	}
	return path_from(dir, usual);
}

static void add_setting(struct clone *c, const char *origin, const char *setting)
{
	const char *file = text_after(origin, "file:");

	strv_add(&c->config, setting);
	if (!file)
		return;
	if (!strv_has(&c->config_files, file))
		strv_add(&c->config_files, file);
	if (text_after(setting, "include.path\n") ||
	    (text_after(setting, "includeif.") && key_matches(setting, "*.path"))) {
		AUTO_FREE char *dir = path_parent(file);

		strv_own(&c->config_includes, path_from(dir, value_of(setting)));
	}
}

int config_read(struct clone *c, struct err *e)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_STRV struct strv fields = { 0 };
	const char *format;

	if (git_check(&(struct git){ .dir = c->top }, ARGV("config", "-z", "--list", "--show-origin"), NULL,
		      &out, e) < 0)
		return e->code;
	strv_split(&fields, buf_str(&out), out.len, '\0');
	for (size_t i = 0; i + 1 < fields.n; i += 2)
		add_setting(c, fields.v[i], fields.v[i + 1]);
	format = config_get(c, "extensions.objectformat");
	c->id_len = text_is(format, "sha256") ? OID_SHA256 : OID_SHA1;
	c->partial = config_get(c, "extensions.partialclone") != NULL;
	for (size_t i = 0; i < c->config.n; i++)
		c->partial |=
			key_matches(c->config.v[i], "remote.*.promisor") && is_true(value_of(c->config.v[i]));
	return 0;
}

char *url_without_credentials(const char *url)
{
	const char *scheme_end = strstr(url, "://"), *start, *at, *colon, *host;
	size_t len, user = 0;

	if (!scheme_end)
		return xstrdup(url);
	start = scheme_end + 3;
	len = strcspn(start, "/");
	at = memrchr(start, '@', len);
	colon = memchr(start, ':', len);
	/* A colon that starts no port starts a password, with a slash in it. */
	if (!at && colon && *start != '[' && colon + 1 + strspn(colon + 1, "0123456789") != start + len)
		at = strrchr(start, '@');
	host = at ? at + 1 : start;
	/* Elsewhere a bare user name is often a token. */
	if (at && memmem(url, (size_t)(scheme_end - url), "ssh", 3))
		user = strcspn(start, ":@");
	return xformat("%.*s%s%.*s", (int)((size_t)(start - url) + user), url, user ? "@" : "",
		       (int)strcspn(host, "?#"), host);
}

static void put_quoted(struct buf *out, const char *text, size_t len)
{
	buf_putc(out, '"');
	for (size_t i = 0; i < len; i++) {
		if (text[i] == '"' || text[i] == '\\' || text[i] == '\n')
			buf_putc(out, '\\');
		buf_add(out, text[i] == '\n' ? "n" : &text[i], 1);
	}
	buf_putc(out, '"');
}

static void put(struct buf *out, const char *key, const char *value)
{
	const char *first = strchr(key, '.'), *last = strrchr(key, '.');

	if (!first || !last || !value)
		return;
	buf_printf(out, "[%.*s", (int)(first - key), key);
	if (first != last) {
		buf_putc(out, ' ');
		put_quoted(out, first + 1, (size_t)(last - first - 1));
	}
	buf_printf(out, "]\n\t%s = ", last + 1);
	put_quoted(out, value, strlen(value));
	buf_putc(out, '\n');
}

static void put_format(const struct clone *c, struct buf *out)
{
	buf_printf(out, "[core]\n\trepositoryformatversion = %d\n\tfilemode = true\n\tbare = false\n",
		   c->partial || c->id_len == OID_SHA256);
	if (c->id_len == OID_SHA256)
		put(out, "extensions.objectformat", "sha256");
}

void config_for_guest(const struct mirror *m, const struct clone *c, struct buf *out)
{
	AUTO_FREE char *attributes = xformat("%s/%s.git/info/user-attributes", m->guest_root, c->prefix);

	put_format(c, out);
	/* Only size and mtime survive the copy, so only they may decide whether git reads a file again. */
	buf_puts(out, "[core]\n\tlogallrefupdates = true\n\tcheckstat = minimal\n\ttrustctime = false\n");
	if (c->user_attributes.len)
		put(out, "core.attributesfile", attributes);
	for (size_t i = 0; i < c->config.n; i++) {
		AUTO_FREE char *key = xstrndup(c->config.v[i], strcspn(c->config.v[i], "\n"));

		for (size_t j = 0; j < COUNT(shared_keys) && !strstr(key, "://"); j++)
			if (fnmatch(shared_keys[j], key, 0) == 0) {
				AUTO_FREE char *value = url_without_credentials(value_of(c->config.v[i]));

				put(out, key, value);
				break;
			}
	}
	if (config_has_filter(c, "lfs")) {
		put(out, "filter.lfs.clean", lfs_clean);
		put(out, "filter.lfs.smudge", lfs_smudge);
	}
}

void config_for_workshop(const struct clone *c, struct buf *out)
{
	static const char *const copied[] = { "core.autocrlf", "core.eol", "core.symlinks" };
	AUTO_FREE char *attributes = xformat("%s/info/user-attributes", c->workshop);

	put_format(c, out);
	buf_puts(out, "[core]\n\tsafecrlf = false\n\texcludesfile = /dev/null\n\tbigfilethreshold = 32m\n"
		      "\tcompression = 1\n\tcommitgraph = false\n\twarnambiguousrefs = false\n");
	for (size_t i = 0; i < COUNT(copied); i++)
		put(out, copied[i], config_get(c, copied[i]));
	put(out, "core.attributesfile", attributes);
}
