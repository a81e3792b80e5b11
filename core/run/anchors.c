/* The files to write follow from the host's authorities and the guest's stores. They are cached under a
 * digest that stands for both. A template already holds the usual ones, so the usual run finds an empty list
 * in the cache, loads no library and asks the guest nothing. */
#include "run/anchors.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "proxy/authority.h"
#include "run/anchor_files.h"

enum { STORE_MAX = 4 << 20, PACK_MAX = 8 * STORE_MAX, NAMES_MAX = 10000, CACHE_SECONDS = 7 * 86400 };

static const char *const system_bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
					      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
					      "/etc/ssl/cert.pem" };
static const char *const bundle_variables[] = { "SSL_CERT_FILE",       "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
						"NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT" };

/* In a template's folder: random text that stands for the stores that it holds. */
#define TEMPLATE_MARK "anchors"

struct install {
	struct files *guest;
	const char *ca_file;
	struct buf authority;
	struct strv bundles; /* the user's, which may be missing */
	bool for_java;
	struct guest_trust found;
};

static bool any_needs_reading(const struct strv *rules)
{
	for (size_t i = 0; i < rules->n; i++)
		if (strpbrk(rules->v[i], "@/ \t"))
			return true;
	return false;
}

static void find_bundles(const struct strv *user_env, struct strv *out)
{
	for (size_t i = 0; i < COUNT(system_bundles) && !out->n; i++)
		if (file_exists(AT_FDCWD, system_bundles[i]))
			strv_add(out, system_bundles[i]);
	for (size_t i = 0; i < COUNT(bundle_variables); i++) {
		const char *path = strv_getenv(user_env, bundle_variables[i]);

		if (path && path[0] == '/' && !strv_has(out, path))
			strv_add(out, path);
	}
}

static int read_wanted(const struct install *in, struct strv *wanted, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (in->ca_file && file_read(AT_FDCWD, in->ca_file, STORE_MAX, &text, e) < 0)
		return err_wrap(e, "cannot use the setting caFile");
	certificates_parse(&text, wanted);
	if (in->ca_file && !wanted->n)
		return err_msg(e, -EINVAL,
			       "caFile %s holds no certificate as PEM; 'openssl x509 -in FILE' converts one",
			       in->ca_file);
	certificates_parse(&in->authority, wanted);
	for (size_t i = 0; i < in->bundles.n; i++) {
		buf_cut(&text, 0);
		if (file_read(AT_FDCWD, in->bundles.v[i], STORE_MAX, &text, &ignored) == 0)
			certificates_parse(&text, wanted);
	}
	return 0;
}

static int note_name(void *ctx, const struct entry *entry, struct err *e)
{
	struct install *in = ctx;

	(void)e;
	if (in->found.names.n < NAMES_MAX)
		strv_add(&in->found.names, entry->path);
	return 0;
}

static int read_store(void *ctx, const struct entry *entry, struct err *e)
{
	struct install *in = ctx;
	struct buf *to = text_is(entry->path, ANCHOR_BUNDLE)  ? &in->found.bundle
			 : text_is(entry->path, ANCHOR_ADDED) ? &in->found.added
							      : &in->found.java_store;

	return entry->kind == ENTRY_FILE ? files_body_to_buf(in->guest, to, STORE_MAX, e) : 0;
}

static int make_pack(struct install *in, struct buf *pack, struct err *e)
{
	AUTO_STRV struct strv wanted = { 0 };
	AUTO_STRV struct strv stores = { 0 };
	AUTO_STRV struct strv links = { 0 };

	strv_add(&links, "*.[0-9]");
	STRV_ADD(&stores, ANCHOR_BUNDLE, ANCHOR_ADDED, ANCHOR_JAVA_STORE);
	if (read_wanted(in, &wanted, e) < 0 ||
	    files_list(in->guest, "/" ANCHOR_CERTS_DIR, &links, note_name, in, e) < 0 ||
	    files_fetch(in->guest, "/", &stores, read_store, in, e) < 0)
		return e->code;
	return anchor_files_make(&in->found, &wanted, in->for_java, pack, e);
}

/* A cached pack ends in its key, which tells a whole one from one that a crash cut short. */
static bool cache_read(const char *key, struct buf *pack)
{
	AUTO_FREE char *name = xformat("anchors/%s", key);
	AUTO_FREE char *path = place_path(PLACE_CACHE, name);
	struct err ignored;

	if (file_read(AT_FDCWD, path, PACK_MAX, pack, &ignored) == 0 && pack->len >= strlen(key) &&
	    text_is(pack->data + pack->len - strlen(key), key)) {
		buf_cut(pack, pack->len - strlen(key));
		return true;
	}
	buf_cut(pack, 0);
	return false;
}

/* A run does not depend on the cache, so failures here are passed over. */
static void cache_write(const char *key, const struct buf *pack)
{
	struct err ignored;
	AUTO_FREE char *path = place_dir(PLACE_CACHE, "anchors", &ignored);
	AUTO_FD int dir = path ? dir_open(AT_FDCWD, path, &ignored) : -1;
	AUTO_STRV struct strv names = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct stat st;

	if (dir < 0)
		return;
	dir_list(dir, ".", &names);
	for (size_t i = 0; i < names.n; i++)
		if (fstatat(dir, names.v[i], &st, 0) == 0 && st.st_mtime < time(NULL) - CACHE_SECONDS)
			unlinkat(dir, names.v[i], 0);
	buf_add(&text, buf_str(pack), pack->len);
	buf_puts(&text, key);
	file_replace(dir, key, text.data, text.len, 0600, &ignored);
}

static int send_pack(struct files *guest, const struct buf *pack, struct err *e)
{
	struct anchor_file file;
	int64_t now = clock_now();

	if (pack->len == 0)
		return 0;
	if (files_store_begin(guest, "/", e) < 0)
		return e->code;
	for (size_t at = 0; anchor_files_next(pack, &at, &file);) {
		struct entry entry = { file.is_link ? ENTRY_LINK : ENTRY_FILE, 0644, now, file.len,
				       file.path };

		if (files_store_data(guest, &entry, file.body, file.len, e) < 0)
			return e->code;
	}
	return files_store_end(guest, e);
}

static struct digest_text cache_key(const struct install *in, const struct buf *mark)
{
	struct digest d;

	digest_start(&d);
	digest_text(&d, buf_str(mark));
	digest_text(&d, buf_str(&in->authority));
	digest_number(&d, in->for_java);
	digest_text(&d, in->ca_file);
	digest_file_stamp(&d, in->ca_file);
	for (size_t i = 0; i < in->bundles.n; i++) {
		digest_text(&d, in->bundles.v[i]);
		digest_file_stamp(&d, in->bundles.v[i]);
	}
	return digest_end(&d);
}

static int provide(struct install *in, const struct sandbox *sb, struct err *e)
{
	AUTO_BUF struct buf pack = { 0 };
	AUTO_BUF struct buf mark = { 0 };
	bool known = sb->template >= 0 && file_read(sb->template, TEMPLATE_MARK, NAME_MAX, &mark, e) == 0 &&
		     mark.len;
	struct digest_text key;

	if (authority_certificate(&in->authority, e) < 0)
		return e->code;
	key = cache_key(in, &mark);
	if (!known || !cache_read(key.hex, &pack)) {
		if (make_pack(in, &pack, e) < 0)
			return e->code;
		if (known)
			cache_write(key.hex, &pack);
	}
	return send_pack(in->guest, &pack, e);
}

static int install(struct install *in, const struct sandbox *sb, const struct strv *user_env, struct err *e)
{
	int r;

	find_bundles(user_env, &in->bundles);
	r = provide(in, sb, e);
	buf_free(&in->authority);
	strv_free(&in->bundles);
	buf_free(&in->found.bundle);
	buf_free(&in->found.added);
	buf_free(&in->found.java_store);
	strv_free(&in->found.names);
	return r;
}

void anchors_fingerprint(struct digest *d)
{
	for (size_t i = 0; i < COUNT(system_bundles); i++)
		digest_file_stamp(d, system_bundles[i]);
}

int anchors_prepare(struct sandbox *sb, struct files *guest, struct err *e)
{
	AUTO_FREE char *store = sandbox_store(sb);
	AUTO_FREE char *path = xformat("%s/" TEMPLATE_MARK, store);
	unsigned char id[16];
	char mark[2 * sizeof(id) + 1];

	if (install(&(struct install){ .guest = guest, .for_java = true }, sb, &(struct strv){ 0 }, e) < 0)
		return err_wrap(e, "cannot add certificate authorities");
	random_bytes(id, sizeof(id));
	text_hex(id, sizeof(id), mark);
	return file_replace(AT_FDCWD, path, mark, strlen(mark), 0600, e);
}

/* For the programs that bring authorities of their own. */
static void add_variables(struct strv *env, bool for_java)
{
	const char *options = strv_getenv(env, "JAVA_TOOL_OPTIONS");
	AUTO_FREE char *java = xformat("-Djavax.net.ssl.trustStore=/" ANCHOR_JAVA_STORE "%s%s",
				       options ? " " : "", options ? options : "");

	strv_default_env(env, "SSL_CERT_FILE", "/" ANCHOR_BUNDLE);
	strv_default_env(env, "REQUESTS_CA_BUNDLE", "/" ANCHOR_BUNDLE);
	strv_default_env(env, "AWS_CA_BUNDLE", "/" ANCHOR_BUNDLE);
	strv_default_env(env, "NODE_EXTRA_CA_CERTS", "/" ANCHOR_ADDED);
	if (for_java)
		strv_setenv(env, "JAVA_TOOL_OPTIONS", java);
}

int anchors_install(struct sandbox *sb, struct files *guest, const struct settings *settings,
		    const struct strv *user_env, struct strv *env, struct err *e)
{
	struct install in = { .guest = guest, .ca_file = settings->ca_file };

	/* Java prints a line about its variable, so that is set only where the proxy may end TLS. */
	in.for_java = settings->secrets.n || any_needs_reading(&settings->allow) ||
		      any_needs_reading(&settings->deny);
	if (install(&in, sb, user_env, e) < 0)
		return e->code;
	add_variables(env, in.for_java);
	return 0;
}
