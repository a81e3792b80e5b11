#include "agent/mcp.h"
#include "agent/profile.h"
#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "proxy/scan.h"

enum {
	FILE_MAX = 4 << 20,
	TOTAL_MAX = 64 << 20,
	ENTRIES_MAX = 10000,
	DEPTH_MAX = 12,
	LINKED_DEPTH_MAX =
		1, /* a skill may be a link that the user made; what is in it may be a stranger's */
	NOTES_MAX = 5,
	PLACEHOLDER_END = 20,
	TELLING_LEN = 8, /* a shorter key is likely to be an ordinary word */
};

struct walk {
	const struct furnishing *f;
	struct strv keys; /* the values of the user's credentials for this agent */
	size_t entries, bytes, notes;
};

static void add_escaped(struct buf *out, const char *text)
{
	for (; text && *text; text++)
		if ((unsigned char)*text < ' ' || strchr("\"\\\x7f", *text))
			buf_printf(out, "\\u%04x", (unsigned)*text);
		else
			buf_putc(out, *text);
}

/* Each ${name} stands between double quotes, where JSON and TOML take the same escapes. */
static void add_filled(const struct furnishing *f, const char *text, struct buf *out)
{
	const size_t len = strlen(f->placeholder);
	const char *const values[][2] = {
		{ "${workspace}", f->workspace },
		{ "${baseUrl}", f->login->base_url },
		{ "${kind}", f->login->kind },
		{ "${placeholder}", f->placeholder },
		{ "${placeholderEnd}", f->placeholder + len - min_size(len, PLACEHOLDER_END) },
	};

	while (*text) {
		size_t i = 0;

		while (i < COUNT(values) && !text_after(text, values[i][0]))
			i++;
		if (i == COUNT(values)) {
			buf_putc(out, *text++);
			continue;
		}
		add_escaped(out, values[i][1]);
		text += strlen(values[i][0]);
	}
}

static bool holds_credential(const char *name, struct json_object *value)
{
	if (text_is(name, "env") || strcasestr(name, "headers") || strcasestr(name, "credential"))
		return true;
	for (const char *const *word = ARGV("key", "token", "secret", "password", "authorization"); *word;
	     word++)
		if (strcasestr(name, *word) && json_object_is_type(value, json_type_string))
			return true;
	return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth */
static void strip_credentials(struct json_object *json)
{
	for (size_t i = 0; i < json_length(json); i++)
		strip_credentials(json_object_array_get_idx(json, i));
	if (!json_object_is_type(json, json_type_object))
		return;
	json_object_object_foreach (json, name, value) {
		if (holds_credential(name, value))
			json_object_object_del(json, name);
		else
			strip_credentials(value);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth */
static void overlay(struct json_object *json, struct json_object *over)
{
	json_object_object_foreach (over, name, value) {
		struct json_object *old = json_get(json, name);

		if (json_object_is_type(old, json_type_object) &&
		    json_object_is_type(value, json_type_object))
			overlay(old, value);
		else
			json_set(json, name, json_object_get(value));
	}
}

static bool is_wanted(struct json_object *rule, const char *name)
{
	AUTO_STRV struct strv keep = { 0 }, drop = { 0 };

	json_get_list(rule, "keep", &keep);
	json_get_list(rule, "drop", &drop);
	return (!json_get(rule, "keep") || strv_has(&keep, name)) && !strv_has(&drop, name);
}

static int make_json(const struct furnishing *f, struct json_object *rule, const struct buf *users,
		     struct buf *out, struct err *e)
{
	const char *path = json_get_text(rule, "path");
	AUTO_JSON struct json_object *json = NULL, *set = NULL;
	AUTO_BUF struct buf filled = { 0 };

	if (json_get(rule, "set"))
		add_filled(f, json_text(json_get(rule, "set")), &filled);
	if (jsonc_parse(path, buf_str(users), users->len, ARGV(""), &json, e) < 0 ||
	    jsonc_parse(path, buf_str(&filled), filled.len, ARGV(""), &set, e) < 0)
		return e->code;
	json_object_object_foreach (json, name, value) {
		if (!value || !is_wanted(rule, name))
			json_object_object_del(json, name);
	}
	strip_credentials(json);
	overlay(json, set);
	buf_printf(out, "%s\n", json_text(json));
	return 0;
}

/* Of TOML, the top-level keys that have a whole value on their line. */
static void top_lines(const struct buf *users, struct strv *out)
{
	const char *text = text_after(buf_str(users), "\xef\xbb\xbf") ?: buf_str(users), *open = NULL;
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, text, strlen(text), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		const char *line = lines.v[i] + strspn(lines.v[i], " \t"), *value = strchr(line, '=');

		if (open) {
			open = strstr(line, open) ? NULL : open;
			continue;
		}
		if (*line == '[')
			return;
		if (!value || *line == '#')
			continue;
		value += 1 + strspn(value + 1, " \t");
		open = text_after(value, "\"\"\"") ? "\"\"\"" : text_after(value, "'''") ? "'''" : NULL;
		if (open && strstr(value + 3, open))
			open = NULL;
		if (!open && !strchr("[{", *value))
			strv_own(out, xstrndup(line, strcspn(line, "\r")));
	}
}

static void add_kept_lines(struct json_object *rule, const struct buf *users, struct buf *out)
{
	AUTO_STRV struct strv lines = { 0 };

	top_lines(users, &lines);
	for (size_t i = 0; json_get(rule, "keep") && i < lines.n; i++) {
		AUTO_FREE char *name = xstrndup(lines.v[i], strcspn(lines.v[i], " \t="));

		if (is_wanted(rule, name))
			buf_printf(out, "%s\n", lines.v[i]);
	}
}

char *profile_toml_text(const struct buf *toml, const char *key)
{
	AUTO_STRV struct strv lines = { 0 };

	top_lines(toml, &lines);
	for (size_t i = 0; key && i < lines.n; i++) {
		const char *rest = text_after(lines.v[i] + strspn(lines.v[i], "\"'"), key), *end;

		if (!rest)
			continue;
		rest += strspn(rest, "\"' \t");
		if (*rest++ != '=')
			continue;
		rest += strspn(rest, " \t");
		end = *rest == '"' || *rest == '\'' ? strchr(rest + 1, *rest) : NULL;
		return end ? xstrndup(rest + 1, (size_t)(end - rest - 1)) : xstrdup("");
	}
	return NULL;
}

int profile_settings(const struct furnishing *f, struct json_object *rule, const struct buf *users,
		     struct buf *out, struct err *e)
{
	AUTO_STRV struct strv lines = { 0 };

	if (text_ends(json_get_text(rule, "path"), ".json"))
		return make_json(f, rule, users, out, e);
	add_kept_lines(rule, users, out);
	json_get_list(rule, "lines", &lines);
	for (size_t i = 0; i < lines.n; i++) {
		add_filled(f, lines.v[i], out);
		buf_putc(out, '\n');
	}
	return 0;
}

static void leave_out(struct walk *w, const char *path, const char *why)
{
	AUTO_FREE char *text = xformat("~/%s stays outside: %s", path, why);

	if (w->notes++ < NOTES_MAX)
		progress_note(w->f->progress, text);
}

static int check_clean(const struct walk *w, const struct buf *body, struct err *e)
{
	struct scan *scan = scan_new();
	const char *found = scan_feed(scan, buf_str(body), body->len) ?: scan_feed(scan, "", 0);

	if (vault_occurs_in(w->f->vault, body, TELLING_LEN))
		found = "one of the run's secrets";
	for (size_t i = 0; i < w->keys.n; i++)
		if (strlen(w->keys.v[i]) >= TELLING_LEN &&
		    memmem(buf_str(body), body->len, w->keys.v[i], strlen(w->keys.v[i])))
			found = "the agent's key";
	if (found)
		err_msg(e, -EPERM, "it holds %s", found);
	scan_free(scan);
	return found ? e->code : 0;
}

static bool is_login_file(const struct furnishing *f, const struct stat *st)
{
	struct json_object *list = json_get(f->profile->json, "credentials");

	for (size_t i = 0; i < json_length(list); i++) {
		const char *file = json_get_text(json_object_array_get_idx(list, i), "file");
		AUTO_FREE char *path =
			file ? profile_host_path(f->profile, &f->login->variables, file) : NULL;
		struct stat login;

		if (path && stat(path, &login) == 0 && login.st_ino == st->st_ino &&
		    login.st_dev == st->st_dev)
			return true;
	}
	return false;
}

static int carry_file(struct walk *w, const char *host, const char *path, const struct stat *st,
		      struct err *e)
{
	AUTO_BUF struct buf body = { 0 };
	struct err why;

	if (is_login_file(w->f, st)) {
		leave_out(w, path, "it is a login");
		return 0;
	}
	if (file_read(AT_FDCWD, host, FILE_MAX, &body, &why) < 0 || check_clean(w, &body, &why) < 0) {
		leave_out(w, path, why.msg);
		return 0;
	}
	w->bytes += body.len;
	return w->f->put(w->f->ctx, path, st->st_mode & S_IXUSR, &body, e);
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX */
static int carry(struct walk *w, const char *path, int depth, struct err *e)
{
	AUTO_FREE char *host = profile_host_path(w->f->profile, &w->f->login->variables, path);
	AUTO_STRV struct strv names = { 0 };
	struct stat st;

	if (w->entries > ENTRIES_MAX ||
	    fstatat(AT_FDCWD, host, &st, depth > LINKED_DEPTH_MAX ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return 0;
	if (++w->entries > ENTRIES_MAX || w->bytes > TOTAL_MAX) {
		w->entries = ENTRIES_MAX + 1;
		w->notes = 0;
		leave_out(w, path, "with all that follows it, it is past the limit of 10000 files or 64 MB");
		return 0;
	}
	if (S_ISREG(st.st_mode))
		return carry_file(w, host, path, &st, e);
	if (!S_ISDIR(st.st_mode) || depth == DEPTH_MAX || dir_list(AT_FDCWD, host, &names) < 0)
		leave_out(w, path, "it is a link, a special file, unreadable or too deep");
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *inner = xformat("%s/%s", path, names.v[i]);

		if (*names.v[i] != '.' && !text_is(names.v[i], "node_modules") &&
		    carry(w, inner, depth + 1, e) < 0)
			return e->code;
	}
	return 0;
}

static int put_settings(struct walk *w, struct json_object *rule, struct err *e)
{
	const char *path = json_get_text(rule, "path");
	AUTO_FREE char *host = profile_host_path(w->f->profile, &w->f->login->variables, path);
	AUTO_BUF struct buf users = { 0 }, made = { 0 };
	struct err why;

	if (file_read(AT_FDCWD, host, JSONC_SIZE_MAX, &users, &why) < 0 ||
	    profile_settings(w->f, rule, &users, &made, &why) < 0 || check_clean(w, &made, &why) < 0) {
		if (why.code != -ENOENT)
			leave_out(w, path, why.msg);
		buf_free(&made);
		if (profile_settings(w->f, rule, &(struct buf){ 0 }, &made, e) < 0)
			return e->code;
	}
	mcp_register(rule, w->f->mcp, &made);
	return w->f->put(w->f->ctx, path, false, &made, e);
}

int profile_furnish(const struct furnishing *f, struct err *e)
{
	struct json_object *rules = json_get(f->profile->json, "settings");
	struct walk w = { .f = f };
	AUTO_STRV struct strv paths = { 0 };
	int r = 0;

	profile_keys_held(f->profile, f->user_env, &w.keys);
	profile_keys_held(f->profile, &f->login->variables, &w.keys);
	json_get_list(f->profile->json, "carry", &paths);
	for (size_t i = 0; r == 0 && i < paths.n; i++)
		r = carry(&w, paths.v[i], 0, e);
	for (size_t i = 0; r == 0 && i < json_length(rules); i++)
		r = put_settings(&w, json_object_array_get_idx(rules, i), e);
	for (size_t i = 0; i < w.keys.n; i++)
		explicit_bzero(w.keys.v[i], strlen(w.keys.v[i]));
	strv_free(&w.keys);
	return r;
}
