#include "proxy/preset.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/apt_host.h"
#include "config/url.h"

/* One URL from the user's settings. */
struct mirror {
	struct url url;
	char *folder; /* its path, without a final slash */
	char *for_guest;
};

static void mirror_free(struct mirror *m)
{
	free(m->folder);
	free(m->for_guest);
}
#define AUTO_MIRROR __attribute__((cleanup(mirror_free)))

static bool is_web(const char *text)
{
	return strncasecmp(text, "http://", 7) == 0 || strncasecmp(text, "https://", 8) == 0;
}

static int mirror_read(const char *setting, const char *text, struct mirror *out, struct err *e)
{
	AUTO_BUF struct buf folder = { 0 };

	if (url_parse(text, &out->url, e) < 0)
		return err_wrap(e, "correct your setting %.100s", setting);
	for (const char *c = out->url.path; *c && *c != '?' && *c != '#'; c++) {
		if (*c == '*' || *c == ' ')
			buf_printf(&folder, "%%%02X", (unsigned)*c);
		else if (*c != '/' || (c[1] && !strchr("/?#", c[1])))
			buf_putc(&folder, *c);
	}
	out->folder = buf_take(&folder);
	out->for_guest = url_for_guest(&out->url);
	return 0;
}

static void mirror_allow(const struct mirror *m, const char *method, const char *below, struct expansion *out)
{
	AUTO_FREE char *place = host_port_text(m->url.host, m->url.port);

	strv_addf(&out->mirror_rules, "%s %s%s%s", method, place, m->folder,
		  !*m->folder && text_is(below, "/*") ? "" : below);
}

static void add_words(const char *text, const char *between, struct strv *out)
{
	while (text && *(text += strspn(text, between))) {
		strv_own(out, xstrndup(text, strcspn(text, between)));
		text += strcspn(text, between);
	}
}

static void append_word(struct strv *env, const char *name, const char *word)
{
	const char *old = strv_getenv(env, name);
	AUTO_FREE char *words = xformat("%s%s%s", old ? old : "", old ? " " : "", word);

	strv_setenv(env, name, words);
}

static int expand_apt(const struct user *user, struct expansion *out, struct err *e)
{
	AUTO_MIRRORS struct mirrors mirrors = { 0 };

	if (mirrors_choose(user->apt_mirror, &mirrors, e) < 0)
		return e->code;
	for (size_t i = 0; i < POCKETS; i++) {
		AUTO_MIRROR struct mirror m = { 0 };

		if (!mirrors.uri[i] || !is_web(mirrors.uri[i]))
			continue;
		if (mirror_read("for apt's sources", mirrors.uri[i], &m, e) < 0)
			return e->code;
		mirror_allow(&m, "GET", "/*", out);
	}
	if (!out->mirror_rules.n)
		return err_msg(
			e, -ENOENT,
			"apt's mirror is not on http or https; put one that is in the setting `mirror`");
	return 0;
}

/* A repo's .npmrc opens nothing. It is read so that no variable of ours overrides it, which could make npm
 * fetch a private package's name from another registry. */
static void read_repo_npmrc(const struct user *user, struct strv *out)
{
	AUTO_FREE char *path = user->repo_root ? xformat("%s/.npmrc", user->repo_root) : NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;
	struct stat st;

	if (path && lstat(path, &st) == 0 && S_ISREG(st.st_mode) &&
	    file_read(AT_FDCWD, path, TOOL_FILE_MAX, &text, &ignored) == 0)
		npmrc_parse(buf_str(&text), &(struct strv){ 0 }, out);
}

static bool is_same_server(const char *text, const struct url *other)
{
	struct err ignored;
	struct url url;

	return url_parse(text, &url, &ignored) == 0 && text_is(url.host, other->host) &&
	       url.port == other->port;
}

static int add_registry(const char *key, const char *text, const char *repos_own, struct expansion *out,
			struct err *e)
{
	AUTO_FREE char *name = *key == '@' ? xformat("npm_config_%s", key) : xstrdup("NPM_CONFIG_REGISTRY");
	AUTO_MIRROR struct mirror m = { 0 };

	if (mirror_read(key, text, &m, e) < 0)
		return e->code;
	mirror_allow(&m, "GET", "/*", out);
	mirror_allow(&m, "POST", "/-/npm/v1/security/advisories/bulk", out);
	mirror_allow(&m, "POST", "/-/npm/v1/security/audits", out);
	mirror_allow(&m, "POST", "/-/npm/v1/security/audits/quick", out);
	if (!repos_own) {
		strv_setenv(&out->guest_env, name, m.for_guest);
	} else if (host_is_loopback(m.url.host) && is_same_server(repos_own, &m.url)) {
		AUTO_MIRROR struct mirror theirs = { 0 };

		if (mirror_read(key, repos_own, &theirs, e) < 0)
			return e->code;
		strv_setenv(&out->guest_env, name, theirs.for_guest);
	}
	return 0;
}

static bool has_path(const char *url)
{
	const char *slash = strchr(strstr(url, "://") + strlen("://"), '/');

	return slash && slash[1];
}

static int expand_npm(const struct user *user, struct expansion *out, struct err *e)
{
	AUTO_STRV struct strv settings = { 0 }, variables = { 0 }, repo = { 0 };
	const char *registry;
	bool scoped = false;

	if (npm_settings(user, &settings, e) < 0)
		return e->code;
	npm_variables(user, &variables);
	read_repo_npmrc(user, &repo);
	for (size_t i = 0; i < settings.n; i++) {
		AUTO_FREE char *key = xstrndup(settings.v[i], strcspn(settings.v[i], "="));

		if (!text_is(key, "registry") && !(*key == '@' && text_ends(key, ":registry")))
			continue;
		scoped |= *key == '@';
		if (add_registry(key, strv_getenv(&settings, key),
				 strv_getenv(&variables, key) ? NULL : strv_getenv(&repo, key), out, e) < 0)
			return e->code;
	}
	/* Such a mirror's answers and lock files name its files by the loopback, which inside is the sandbox.
	 * npm puts the registry's whole URL in place of the host, so it would repeat a path. */
	registry = strv_getenv(&out->guest_env, "NPM_CONFIG_REGISTRY");
	if (registry && strstr(registry, "://" HOST_ALIAS) && !scoped && !has_path(registry))
		strv_setenv(&out->guest_env, "NPM_CONFIG_REPLACE_REGISTRY_HOST", "always");
	return 0;
}

#define PYPI_RULES "GET pypi.org:443", "GET files.pythonhosted.org:443"

static int add_index(const char *text, bool extra, struct expansion *out, struct err *e)
{
	AUTO_MIRROR struct mirror m = { 0 };

	if (!is_web(text))
		return 0;
	if (mirror_read(extra ? "extra-index-url" : "index-url", text, &m, e) < 0)
		return e->code;
	append_word(&out->guest_env, extra ? "PIP_EXTRA_INDEX_URL" : "PIP_INDEX_URL", m.for_guest);
	append_word(&out->guest_env, extra ? "UV_EXTRA_INDEX_URL" : "UV_INDEX_URL", m.for_guest);
	if (text_is(m.url.host, "pypi.org")) {
		STRV_ADD(&out->rules, PYPI_RULES);
		return 0;
	}
	if (!m.url.tls)
		append_word(&out->guest_env, "PIP_TRUSTED_HOST",
			    host_is_loopback(m.url.host) ? HOST_ALIAS : m.url.host);
	/* The files are beside an index named "simple". Other kinds of server keep them anywhere. */
	m.folder[text_ends(m.folder, "/simple") ? strlen(m.folder) - strlen("/simple") : 0] = '\0';
	mirror_allow(&m, "GET", "/*", out);
	return 0;
}

static int expand_pypi(const struct user *user, struct expansion *out, struct err *e)
{
	AUTO_STRV struct strv settings = { 0 }, extras = { 0 };
	const char *index;

	if (pip_settings(user, &settings, e) < 0)
		return e->code;
	STRV_ADD(&out->replaced, PYPI_RULES);
	index = strv_getenv(&settings, "index-url");
	if (!index || !is_web(index))
		STRV_ADD(&out->rules, PYPI_RULES);
	else if (add_index(index, false, out, e) < 0)
		return e->code;
	add_words(strv_getenv(&settings, "extra-index-url"), " \t\n", &extras);
	for (size_t i = 0; i < extras.n; i++)
		if (add_index(extras.v[i], true, out, e) < 0)
			return e->code;
	return 0;
}

/* Allows one of Go's servers, whose scheme may be left out, and appends it as the guest must write it. */
static int add_go_server(const char *setting, const char *word, struct buf *guest, struct expansion *out,
			 struct err *e)
{
	AUTO_FREE char *text = xformat("%s%s", is_web(word) ? "" : "https://", word);
	AUTO_MIRROR struct mirror m = { 0 };

	if (mirror_read(setting, text, &m, e) < 0)
		return e->code;
	buf_puts(guest, m.for_guest);
	if (text_is(m.url.host, "proxy.golang.org"))
		STRV_ADD(&out->rules, "GET proxy.golang.org:443",
			 "GET storage.googleapis.com:443/proxy-golang-org-prod/*");
	else if (text_is(m.url.host, "sum.golang.org"))
		strv_add(&out->rules, "GET sum.golang.org:443");
	else
		mirror_allow(&m, "GET", "/*", out);
	return 0;
}

static int add_go_proxies(const char *list, struct expansion *out, struct err *e)
{
	AUTO_BUF struct buf guest = { 0 };

	for (char joint = ','; *(list += strspn(list, " ,|")); joint = *list) {
		AUTO_FREE char *word = xstrndup(list, strcspn(list, " ,|"));

		list += strlen(word);
		if (text_after(word, "file:"))
			continue;
		if (guest.len)
			buf_putc(&guest, joint == '|' ? '|' : ',');
		if (text_is(word, "direct") || text_is(word, "off"))
			buf_puts(&guest, word);
		else if (add_go_server("GOPROXY", word, &guest, out, e) < 0)
			return e->code;
	}
	if (guest.len)
		strv_setenv(&out->guest_env, "GOPROXY", guest.data);
	return 0;
}

/* The setting is "off", or NAME[+KEY] [URL]. */
static int add_go_checksums(const char *setting, struct expansion *out, struct err *e)
{
	AUTO_BUF struct buf guest = { 0 }, unused = { 0 };
	AUTO_STRV struct strv words = { 0 };

	add_words(setting, " \t", &words);
	if (!words.n)
		strv_add(&words, "sum.golang.org");
	buf_printf(&guest, "%s%s", words.v[0], words.n > 1 ? " " : "");
	words.v[0][strcspn(words.v[0], "+")] = '\0';
	if (!text_is(words.v[0], "off") &&
	    add_go_server("GOSUMDB", words.v[words.n > 1], words.n > 1 ? &guest : &unused, out, e) < 0)
		return e->code;
	if (setting)
		strv_setenv(&out->guest_env, "GOSUMDB", buf_str(&guest));
	return 0;
}

static int expand_go(const struct user *user, struct expansion *out, struct err *e)
{
	static const char *const passed[] = { "GOPRIVATE", "GONOPROXY", "GONOSUMDB" };
	AUTO_STRV struct strv settings = { 0 };
	const char *list;

	if (go_settings(user, &settings, e) < 0)
		return e->code;
	for (size_t i = 0; i < COUNT(passed); i++)
		if (strv_getenv(&settings, passed[i]))
			strv_setenv(&out->guest_env, passed[i], strv_getenv(&settings, passed[i]));
	STRV_ADD(&out->replaced, "proxy.golang.org:443", "sum.golang.org:443");
	list = strv_getenv(&settings, "GOPROXY");
	if (add_go_proxies(list ? list : "https://proxy.golang.org,direct", out, e) < 0)
		return e->code;
	return add_go_checksums(strv_getenv(&settings, "GOSUMDB"), out, e);
}

static int add_cargo_index(const char *key, const char *text, struct expansion *out, struct err *e)
{
	const char *sparse = text_after(text, "sparse+"), *name = text_after(key, "registries.");
	AUTO_MIRROR struct mirror m = { 0 };

	if (!is_web(sparse ? sparse : text))
		return 0;
	if (mirror_read(key, sparse ? sparse : text, &m, e) < 0)
		return e->code;
	if (name) {
		AUTO_FREE char *variable = xformat("CARGO_REGISTRIES_%s", name);
		AUTO_FREE char *value = xformat("%s%s", sparse ? "sparse+" : "", m.for_guest);

		for (char *c = variable; *c; c++)
			*c = (char)(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '_');
		strv_setenv(&out->guest_env, variable, value);
	}
	if (sparse)
		m.folder[0] = '\0'; /* only the index knows where on the server its crates are */
	else
		mirror_allow(&m, "POST", "/git-upload-pack", out);
	mirror_allow(&m, "GET", "/*", out);
	return 0;
}

static int expand_crates(const struct user *user, struct expansion *out, struct err *e)
{
	AUTO_STRV struct strv settings = { 0 };

	if (cargo_settings(user, &settings, e) < 0)
		return e->code;
	for (size_t i = 0; i < settings.n; i++) {
		AUTO_FREE char *key = xstrndup(settings.v[i], strcspn(settings.v[i], "="));

		if (((text_after(key, "source.") && text_ends(key, ".registry")) ||
		     (text_after(key, "registries.") && text_ends(key, ".index"))) &&
		    add_cargo_index(key, strv_getenv(&settings, key), out, e) < 0)
			return e->code;
	}
	return 0;
}

static const struct preset_row {
	const char *const *rules;
	int (*expand)(const struct user *user, struct expansion *out, struct err *e);
	const char *base_url; /* a variable that, when set, names the server to use in place of `rules` */
} presets[PRESET_COUNT] = {
	[PRESET_APT] = { .expand = expand_apt },
	[PRESET_NPM] = { .expand = expand_npm },
	[PRESET_PYPI] = { .expand = expand_pypi },
	[PRESET_GO] = { .expand = expand_go },
	/* No variable can make cargo replace crates.io, so it stays beside any mirror. */
	[PRESET_CRATES] = { .rules = ARGV("GET index.crates.io:443", "GET static.crates.io:443",
					  "GET crates.io:443"),
			    .expand = expand_crates },
	[PRESET_GITHUB] = { .rules = ARGV("GET github.com:443", "POST github.com:443/*/git-upload-pack",
					  "GET api.github.com:443", "GET codeload.github.com:443",
					  "GET raw.githubusercontent.com:443",
					  "GET objects.githubusercontent.com:443",
					  "GET release-assets.githubusercontent.com:443") },
	[PRESET_ANTHROPIC] = { .rules = ARGV("api.anthropic.com:443"), .base_url = "ANTHROPIC_BASE_URL" },
	[PRESET_OPENAI] = { .rules = ARGV("api.openai.com:443"), .base_url = "OPENAI_BASE_URL" },
	[PRESET_GEMINI] = { .rules = ARGV("generativelanguage.googleapis.com:443"),
			    .base_url = "GOOGLE_GEMINI_BASE_URL" },
};

static int expand_row(const struct preset_row *row, const struct user *user, struct expansion *out,
		      struct err *e)
{
	const char *base = row->base_url ? strv_getenv(&user->env, row->base_url) : NULL;
	AUTO_MIRROR struct mirror m = { 0 };

	if (!base || !*base) {
		strv_add_all(&out->rules, row->rules);
		return row->expand ? row->expand(user, out, e) : 0;
	}
	if (mirror_read(row->base_url, base, &m, e) < 0)
		return e->code;
	mirror_allow(&m, "*", "/*", out);
	strv_add_all(&out->replaced, row->rules);
	strv_setenv(&out->guest_env, row->base_url, m.for_guest);
	return 0;
}

int preset_expand(enum preset preset, const struct user *user, struct expansion *out, struct err *e)
{
	for (enum preset i = PRESET_APT; i < PRESET_COUNT; i++)
		if ((i == preset || (preset == PRESET_MODELS && presets[i].base_url)) &&
		    expand_row(&presets[i], user, out, e) < 0)
			return e->code;
	return 0;
}

void expansion_free(struct expansion *x)
{
	strv_free(&x->rules);
	strv_free(&x->mirror_rules);
	strv_free(&x->replaced);
	strv_free(&x->guest_env);
}
