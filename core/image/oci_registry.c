#include "image/oci_registry.h"

#include <errno.h>
#include <pthread.h>
#include <strings.h>

#include "base/text.h"
#include "image/oci_login.h"

struct registry {
	const struct oci_client *client;
	struct oci_reference name;
	const char *authority;
	struct fetcher *fetcher;
	bool plain, answered;
	pthread_mutex_t lock; /* for the rest */
	bool has_looked;
	struct oci_login login;
	char *authorization;
};

struct registry *registry_new(const struct oci_client *client, const struct oci_reference *name)
{
	struct registry *r = xalloc(sizeof(*r));

	*r = (struct registry){ .client = client, .name = *name, .lock = PTHREAD_MUTEX_INITIALIZER };
	r->authority = text_is(name->registry, DOCKER_HUB) ? "registry-1." DOCKER_HUB : r->name.registry;
	return r;
}

void registry_drop(struct registry **r)
{
	if (*r) {
		fetcher_drop(&(*r)->fetcher);
		oci_login_free(&(*r)->login);
		free((*r)->authorization);
	}
	free(TAKE(*r));
}

/* Returns what follows the value. */
static const char *read_value(const char *at, struct buf *out)
{
	if (*at != '"') {
		buf_add(out, at, strcspn(at, ", \t"));
		return at + out->len;
	}
	for (at++; *at && *at != '"'; at++) {
		at += at[0] == '\\' && at[1];
		buf_putc(out, *at);
	}
	return at + (*at == '"');
}

/* Reads a scheme's name, or else a parameter. Returns what follows it, or NULL at the end. */
static const char *read_item(const char *at, struct buf *name, struct buf *value, bool *is_scheme)
{
	at += strspn(at, ", \t");
	if (!*at)
		return NULL;
	buf_cut(name, 0);
	buf_cut(value, 0);
	buf_add(name, at, strcspn(at, "=, \t"));
	at += name->len;
	at += strspn(at, " \t");
	*is_scheme = *at != '=';
	return *is_scheme ? at : read_value(at + 1 + strspn(at + 1, " \t"), value);
}

/* What follows the scheme Bearer in a list of challenges, or NULL. */
static const char *find_bearer(const char *at)
{
	AUTO_BUF struct buf name = { 0 }, value = { 0 };
	bool is_scheme = false;

	while ((at = read_item(at, &name, &value, &is_scheme)))
		if (is_scheme && strcasecmp(buf_str(&name), "Bearer") == 0)
			break;
	return at;
}

char *challenge_parameter(const char *challenges, const char *wanted)
{
	AUTO_BUF struct buf name = { 0 }, value = { 0 };
	const char *at = find_bearer(challenges);
	bool is_scheme = false;

	while (at && (at = read_item(at, &name, &value, &is_scheme)) && !is_scheme)
		if (strcasecmp(buf_str(&name), wanted) == 0)
			return buf_take(&value);
	return NULL;
}

static bool is_denial(const struct fetch *x)
{
	return x->status == 401 || x->status == 403;
}

/* What the server has to say for itself, with its status. */
static char *complaint(const struct fetch *x)
{
	AUTO_JSON struct json_object *json = json_read_own(buf_str(&x->body), x->body.len);
	struct json_object *list = json_get(json, "errors");
	const char *text = json_object_is_type(list, json_type_array)
				   ? json_get_text(json_object_array_get_idx(list, 0), "message")
				   : NULL;

	return xformat("HTTP %ld%s%.300s", x->status, text ? ", " : "", text ? text : "");
}

int registry_refusal(const struct registry *r, const struct fetch *x, struct err *e)
{
	const char *host = r->name.registry, *trouble = r->login.trouble;
	AUTO_FREE char *said = complaint(x);

	if (is_denial(x) && oci_is_stranger(r->client, host))
		return err_msg(e, -EACCES,
			       "%s asks for credentials (%s), and gets none since `wks trust` lists nothing "
			       "from it; "
			       "name an image or a Feature of it in the recipe",
			       host, said);
	if (is_denial(x) && (r->login.basic || r->login.identity_token))
		return err_msg(e, -EACCES,
			       "%s refused your credentials (%s); check the name, or renew them with "
			       "`docker login %s`",
			       host, said, host);
	if (is_denial(x))
		return err_msg(e, -EACCES,
			       "%s asks for credentials (%s)%s%s; check the name, or add them to "
			       "~/.docker/config.json as `docker login %s` does",
			       host, said, trouble ? ", and " : "", trouble ? trouble : "", host);
	if (x->status == 404)
		return err_msg(e, -ENOENT, "%s does not have it (%s); check the name and the tag", host,
			       said);
	if (x->status == 429 || x->status >= 500)
		return err_msg(e, -EHOSTUNREACH, "%s is busy or out of order (%s); try again later", host,
			       said);
	return err_msg(e, -EPROTO, "%s does not answer as a registry does (%s)", host, said);
}

/* Behind a mirror or a path, the token server knows the repository by another name, which the challenge
 * gives. A form takes one list, and a query a field for each. */
static void add_scopes(const struct registry *r, const char *challenge, bool is_form, struct buf *fields)
{
	AUTO_FREE char *named = challenge_parameter(challenge, "scope"), *list = NULL;
	AUTO_FREE char *own = xformat("repository:%s:pull", r->name.repository);
	AUTO_STRV struct strv scopes = { 0 };

	if (named)
		strv_split(&scopes, named, strlen(named), ' ');
	if (!strv_has(&scopes, own))
		strv_add(&scopes, own);
	list = strv_join(&scopes, " ");
	for (size_t i = 0; i < (is_form ? 1 : scopes.n); i++)
		fetch_add_field(fields, "scope", is_form ? list : scopes.v[i]);
}

static int ask_realm(struct registry *r, const char *challenge, const struct oci_login *login,
		     struct fetch *x, struct err *e)
{
	AUTO_FREE char *realm = challenge_parameter(challenge, "realm");
	AUTO_FREE char *service = challenge_parameter(challenge, "service");
	AUTO_FREE char *basic =
		login->basic && !login->identity_token ? xformat("Basic %s", login->basic) : NULL;
	AUTO_BUF struct buf fields = { 0 };

	if (!realm)
		return err_msg(e, -EPROTO, "%s asks for a token, but not from where", r->name.registry);
	if (login->identity_token) {
		buf_puts(&fields, "grant_type=refresh_token&client_id=wks");
		fetch_add_field(&fields, "refresh_token", login->identity_token);
	} else {
		buf_printf(&fields, "%s%s", realm, strchr(realm, '?') ? "" : "?");
	}
	if (service)
		fetch_add_field(&fields, "service", service);
	add_scopes(r, challenge, login->identity_token, &fields);
	x->url = login->identity_token ? realm : fields.data;
	x->form = login->identity_token ? fields.data : NULL;
	x->authorization = basic;
	return fetch_once(r->fetcher, x, e);
}

static bool is_token(const char *text)
{
	for (const char *c = text; c && *c; c++)
		if (*c <= ' ' || *c > '~')
			return false;
	return text && *text;
}

/* Returns 1 if there is something new to try. Otherwise `denied` is the answer that tells why not. */
static int get_token(struct registry *r, struct fetch *denied, struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;
	AUTO_FETCH struct fetch x = { 0 };
	const char *token;

	if (ask_realm(r, denied->challenge, &r->login, &x, e) < 0)
		return e->code;
	/* Not every token server knows OAuth. */
	if ((x.status == 404 || x.status == 405) && r->login.identity_token &&
	    ask_realm(r, denied->challenge, &(struct oci_login){ .basic = r->login.basic }, &x, e) < 0)
		return e->code;
	/* Credentials that have lapsed should not stand in the way of a public image. */
	if ((is_denial(&x) || x.status == 400) && (r->login.basic || r->login.identity_token) &&
	    ask_realm(r, denied->challenge, &(struct oci_login){ 0 }, &x, e) < 0)
		return e->code;
	if (x.status != 200) {
		denied->status = x.status == 429 || x.status >= 500 ? x.status : denied->status;
		denied->retry_after_ms = x.retry_after_ms;
		return 0;
	}
	json = json_read_own(buf_str(&x.body), x.body.len);
	if (!is_token(token = json_get_text(json, "token")) &&
	    !is_token(token = json_get_text(json, "access_token")))
		return err_msg(e, -EPROTO, "the token server of %s sent no usable token", r->name.registry);
	free(r->authorization);
	r->authorization = xformat("Bearer %s", token);
	return 1;
}

/* With the lock held. Returns as get_token() does. */
static int authenticate(struct registry *r, const char *refused, struct fetch *denied, struct err *e)
{
	if (r->authorization && !text_is(r->authorization, refused))
		return 1;
	if (!r->has_looked && !oci_is_stranger(r->client, r->name.registry))
		oci_login_find(r->client->env, r->name.registry, &r->login);
	r->has_looked = true;
	if (find_bearer(denied->challenge))
		return get_token(r, denied, e);
	if (r->authorization || !r->login.basic)
		return 0;
	r->authorization = xformat("Basic %s", r->login.basic);
	return 1;
}

struct fetcher *registry_fetcher(const struct oci_client *client, const char *server, const char *url,
				 struct err *e)
{
	const bool stranger = oci_is_stranger(client, server);
	struct fetch_url parts;
	struct fetcher *f;

	if (stranger && fetch_url_check(url, REACH_PUBLIC, &parts, e) < 0) {
		err_wrap(e,
			 "`wks trust` lists nothing from %s; name an image or a Feature of it in the recipe",
			 server);
		return NULL;
	}
	f = fetcher_new(url, client->env, client->ca_file, e);
	if (f && stranger)
		fetcher_keep_public(f);
	return f;
}

static int start(struct registry *r, struct err *e)
{
	AUTO_FREE char *url = xformat("https://%s/", r->authority);
	struct fetch_url parts;

	if (fetch_url_check(url, REACH_UNKNOWN, &parts, e) < 0)
		return e->code;
	r->plain = host_is_loopback(parts.host);
	r->fetcher = registry_fetcher(r->client, r->name.registry, url, e);
	return r->fetcher ? 0 : e->code;
}

static int request(struct registry *r, const char *path, struct fetch *x, struct err *e)
{
	AUTO_FREE char *url = xformat("%s://%s/v2/%s/%s", r->plain ? "http" : "https", r->authority,
				      r->name.repository, path);
	int result;

	x->url = url;
	result = fetch_once(r->fetcher, x, e);
	x->url = NULL;
	return result;
}

/* A registry on this machine may speak either protocol. */
static int first_request(struct registry *r, const char *path, struct fetch *x, struct err *e)
{
	int result = r->fetcher || start(r, e) == 0 ? request(r, path, x, e) : e->code;

	if (r->plain && (x->status == 400 || (result == -ECONNRESET && !x->status))) {
		r->plain = false;
		result = request(r, path, x, e);
		r->plain = !x->status;
	}
	r->answered = x->status;
	return result;
}

int registry_try(struct registry *r, const char *path, struct fetch *x, struct err *e)
{
	/* Another thread's token may lapse just as we take it. */
	for (int renewals = 0;; renewals++) {
		AUTO_FREE char *used = NULL;
		int result;

		pthread_mutex_lock(&r->lock);
		x->authorization = used = r->authorization ? xstrdup(r->authorization) : NULL;
		pthread_mutex_unlock(&r->lock);
		result = r->answered ? request(r, path, x, e) : first_request(r, path, x, e);
		x->authorization = NULL;
		if (result < 0 || x->status != 401 || !x->challenge || renewals == 3)
			return result;
		pthread_mutex_lock(&r->lock);
		result = authenticate(r, used, x, e);
		pthread_mutex_unlock(&r->lock);
		if (result <= 0)
			return result;
	}
}

int registry_get(struct registry *r, const char *path, struct fetch *x, struct err *e)
{
	unsigned tries = 0;
	int result;

	do
		result = registry_try(r, path, x, e);
	while (fetch_again(x, result, &tries));
	return result < 0 || x->status == 200 ? result : registry_refusal(r, x, e);
}
