#include "image/oci_login.h"

#include <poll.h>
#include <strings.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/json.h"
#include "image/oci_reference.h"
#include "proxy/encoding.h"

#define HUB_KEY "https://index." DOCKER_HUB "/v1/"

/* A helper may be waiting for the user to unlock a keyring. */
enum { HELPER_MS = 30000, CONFIG_MAX = 1 << 20, ANSWER_MAX = 64 << 10 };

static struct json_object *read_config(const struct strv *env, struct oci_login *out)
{
	const char *folder = strv_getenv(env, "DOCKER_CONFIG"), *home = strv_getenv(env, "HOME");
	AUTO_FREE char *path = folder && *folder
				       ? xformat("%s/config.json", folder)
				       : xformat("%s/.docker/config.json", home ? home : home_dir());
	AUTO_BUF struct buf text = { 0 };
	struct json_object *config;
	struct err e;

	if (file_read(AT_FDCWD, path, CONFIG_MAX, &text, &e) < 0) {
		out->trouble = e.code == -ENOENT ? NULL : xstrdup(e.msg);
		return NULL;
	}
	if (text_after(buf_str(&text), "\xef\xbb\xbf"))
		buf_skip(&text, 3);
	if (!(config = json_read_own(buf_str(&text), text.len)))
		out->trouble = xformat("%s is not valid JSON", path);
	return config;
}

static const char *without_scheme(const char *key)
{
	const char *scheme_end = strstr(key, "://");

	return scheme_end ? scheme_end + 3 : key;
}

/* Keys may be whole URLs. */
static struct json_object *member_for(struct json_object *table, const char *key)
{
	const char *host = without_scheme(key);
	const size_t len = strcspn(host, "/");

	if (json_get(table, key) || !json_object_is_type(table, json_type_object))
		return json_get(table, key);
	for (const struct lh_entry *at = json_object_get_object(table)->head; at; at = at->next) {
		const char *other = without_scheme(at->k);

		if (strcspn(other, "/") == len && strncasecmp(other, host, len) == 0)
			return (struct json_object *)at->v;
	}
	return NULL;
}

static void set_basic(struct oci_login *out, const char *user, const char *password)
{
	AUTO_FREE char *pair = xformat("%s:%s", user, password);
	AUTO_BUF struct buf encoded = { 0 };

	encode_base64(&encoded, pair, strlen(pair));
	out->basic = buf_take(&encoded);
}

/* On the user's PATH, which need not be this process's. */
static char *find_helper(const struct strv *env, const char *name)
{
	AUTO_FREE char *program = xformat("docker-credential-%s", name);

	return strchr(name, '/') ? NULL : proc_which_in(env, program);
}

static int await_answer(pid_t pid, int from, struct buf *text)
{
	const int64_t deadline = clock_ms() + HELPER_MS;
	AUTO_FD int ended = proc_pidfd(pid);
	struct pollfd p[] = { { from, POLLIN, 0 }, { ended, POLLIN, 0 } };

	while (ended >= 0 && text->len <= ANSWER_MAX) {
		const int ready = poll(p, COUNT(p), clock_left(deadline));
		ssize_t n;

		if (ready == 0)
			return -ETIMEDOUT;
		if (ready < 0)
			continue;
		/* An agent that it started may keep the pipe open. */
		if (!p[0].revents)
			return 0;
		n = fd_read_some(from, buf_room(text, ANSWER_MAX), ANSWER_MAX);
		if (n > 0)
			buf_grew(text, (size_t)n);
		else
			p[0].fd = -1;
	}
	return -EIO;
}

static int run_helper(const char *program, const struct strv *env, const char *key, struct buf *text)
{
	struct proc p = { .argv = ARGV(program, "get"), .env = strv_items(env), .cwd = "/" };
	AUTO_FD int question = -1, answer = -1;
	int ends[2], r;
	struct err e;
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	question = ends[0];
	p.in = question;
	fd_write_all(ends[1], key, strlen(key));
	close(ends[1]);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	answer = ends[0];
	p.out = ends[1];
	pid = proc_start(&p, &e);
	close(ends[1]);
	r = pid < 0 ? pid : await_answer(pid, answer, text);
	if (r == 0)
		return proc_wait(pid) ? -EIO : 0;
	proc_end(&pid);
	return r;
}

static void ask_helper(const struct strv *env, const char *name, const char *key, struct oci_login *out)
{
	AUTO_FREE char *program = find_helper(env, name);
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON struct json_object *answer = NULL;
	const int r = program ? run_helper(program, env, key, &text) : -ENOENT;
	const char *user, *secret;

	if (r == 0)
		answer = json_read_own(buf_str(&text), text.len);
	user = json_get_text(answer, "Username");
	secret = json_get_text(answer, "Secret");
	if (r == -ETIMEDOUT)
		out->trouble = xformat("docker-credential-%s did not answer within %s", name,
				       text_duration(HELPER_MS).s);
	else if (!user || !secret || !*secret)
		out->trouble =
			xformat("docker-credential-%s %s", name, program ? "gave none" : "is not on PATH");
	else if (text_is(user, "<token>"))
		out->identity_token = xstrdup(secret);
	else
		set_basic(out, user, secret);
}

static void read_entry(struct json_object *entry, struct oci_login *out)
{
	const char *token = json_get_text(entry, "identitytoken"), *auth = json_get_text(entry, "auth");
	const char *user = json_get_text(entry, "username"), *password = json_get_text(entry, "password");
	AUTO_BUF struct buf pair = { 0 };
	char *colon;

	if (token && *token)
		out->identity_token = xstrdup(token);
	if (auth && decode_base64(&pair, auth, strlen(auth)) && (colon = strchr(buf_str(&pair), ':'))) {
		*colon = '\0';
		set_basic(out, pair.data, colon + 1);
	} else if (user && password) {
		set_basic(out, user, password);
	}
}

void oci_login_find(const struct strv *env, const char *registry, struct oci_login *out)
{
	AUTO_JSON struct json_object *config = read_config(env, out);
	const char *key = text_is(registry, DOCKER_HUB) ? HUB_KEY : registry;
	const char *helper = json_object_get_string(member_for(json_get(config, "credHelpers"), key));

	if (!helper)
		helper = json_get_text(config, "credsStore");
	if (helper && *helper)
		ask_helper(env, helper, key, out);
	if (!out->basic && !out->identity_token)
		read_entry(member_for(json_get(config, "auths"), key), out);
}

void oci_login_free(struct oci_login *login)
{
	free(login->basic);
	free(login->identity_token);
	free(login->trouble);
	*login = (struct oci_login){ 0 };
}
