#include "image/fetch.h"

#include <ctype.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <strings.h>

#include "base/fs.h"
#include "base/text.h"
#include "proxy/address_class.h"
#include "proxy/corporate.h"
#include "proxy/engine_calls.h"
#include "proxy/http.h"
#include "proxy/upstream_trust.h"

#define BLOCKING_CALLS(X) X(curl_easy_perform) X(curl_easy_reset)
DL_DECLARE(blocking, BLOCKING_CALLS);
DL_DEFINE(blocking, BLOCKING_CALLS, "libcurl4", "libcurl.so.4");

#define SET(t, option, value) libcurl.curl_easy_setopt((t)->easy, CURLOPT_##option, value)

enum { URL_MAX = 16 << 10, REDIRECTS_MAX = 10, IDLE_MAX = 4, RECEIVE_SIZE = 256 << 10 };
enum { CONNECT_SECONDS = 15, STALL_SECONDS = 30, TRIES_MAX = 5, BACK_OFF_MS = 200, WAIT_MAX_SECONDS = 30 };

struct fetcher {
	const struct strv *env;
	const char *ca_file;
	_Atomic enum reach
		reach; /* of the server that the user named; for a name, known from its first answer on */
	pthread_mutex_t lock;
	X509_STORE *trusted;
	CURL *idle[IDLE_MAX]; /* each keeps its connections */
	size_t idle_count;
};

/* One request, without its redirects. */
struct hop {
	struct fetcher *fetcher;
	struct fetch *x;
	CURL *easy;
	struct fetch_url to;
	bool is_own; /* it goes to the server of x->url */
	bool proxied, refused, failed;
	uint64_t at;
	struct err *e;
	char error[CURL_ERROR_SIZE];
};

static enum reach reach_of(const struct address *a)
{
	static const struct {
		const char *first;
		unsigned bits;
		enum reach reach;
	} ranges[] = {
		{ "fd00:ec2::", 32, REACH_NEVER },        { "100.100.100.200", 128, REACH_NEVER },
		{ "10.0.0.0", 96 + 8, REACH_PRIVATE },    { "172.16.0.0", 96 + 12, REACH_PRIVATE },
		{ "fc00::", 7, REACH_PRIVATE },           { "192.168.0.0", 96 + 16, REACH_PRIVATE },
		{ "100.64.0.0", 96 + 10, REACH_PRIVATE }, { "198.18.0.0", 96 + 15, REACH_PRIVATE },
	};
	struct address first;

	if (address_is_loopback(a))
		return REACH_LOOPBACK;
	for (size_t i = 0; i < COUNT(ranges); i++)
		if (address_parse(ranges[i].first, &first) && address_within(a, &first, ranges[i].bits))
			return ranges[i].reach;
	return address_is_special(a) ? REACH_NEVER : REACH_PUBLIC;
}

static enum reach reach_of_host(const char *host)
{
	struct address a;

	return host_is_loopback(host)    ? REACH_LOOPBACK
	       : address_parse(host, &a) ? reach_of(&a)
					 : REACH_UNKNOWN;
}

static bool may_lead(enum reach origin, enum reach to)
{
	return to != REACH_NEVER && (origin == REACH_UNKNOWN || to <= origin);
}

bool fetch_may_connect(enum reach origin, const struct address *to, bool secure)
{
	return may_lead(origin, reach_of(to)) && (secure || address_is_loopback(to));
}

static bool url_parse(const char *url, struct fetch_url *out)
{
	const char *rest = text_after(url, "https://");
	AUTO_FREE char *authority = NULL;
	char host[HOST_MAX + 1];

	out->secure = rest;
	if (strlen(url) > URL_MAX || !(rest = rest ? rest : text_after(url, "http://")))
		return false;
	for (const char *c = url; *c; c++)
		if (*c <= ' ' || *c > '~')
			return false;
	authority = xstrndup(rest, strcspn(rest, "/?#"));
	if (strpbrk(authority, "@\\%") || !http_split_authority(authority, host, sizeof(host), &out->port))
		return false;
	if (!out->port)
		out->port = out->secure ? 443 : 80;
	return host_normalise(host, out->host);
}

int fetch_url_check(const char *url, enum reach origin, struct fetch_url *out, struct err *e)
{
	/* A query may hold a signature. */
	const int shown = (int)min_size(strcspn(url, "?"), 200);

	if (!url_parse(url, out))
		return err_msg(e, -EPERM, "%.*s is not a plain https URL", shown, url);
	if (!may_lead(origin, reach_of_host(out->host)))
		return err_msg(e, -EPERM,
			       "%s is not a public address, so wks does not follow the server there",
			       out->host);
	if (!out->secure && !host_is_loopback(out->host))
		return err_msg(e, -EPERM,
			       "%.*s is not encrypted; only this machine may be reached without https", shown,
			       url);
	return 0;
}

struct fetcher *fetcher_new(const char *url, const struct strv *env, const char *ca_file, struct err *e)
{
	struct fetch_url origin;
	struct fetcher *f;

	if (fetch_url_check(url, REACH_UNKNOWN, &origin, e) < 0 || libcurl_load(e) < 0 ||
	    libssl_load(e) < 0 || blocking_load(e) < 0)
		return NULL;
	libcurl.curl_global_init(CURL_GLOBAL_DEFAULT);
	f = xalloc(sizeof(*f));
	*f = (struct fetcher){ env, ca_file, reach_of_host(origin.host), .lock = PTHREAD_MUTEX_INITIALIZER };
	return f;
}

void fetcher_keep_public(struct fetcher *f)
{
	f->reach = REACH_PUBLIC;
}

void fetcher_drop(struct fetcher **f)
{
	while (*f && (*f)->idle_count)
		libcurl.curl_easy_cleanup((*f)->idle[--(*f)->idle_count]);
	if (*f)
		libssl.X509_STORE_free((*f)->trusted);
	free(TAKE(*f));
}

static CURL *take_handle(struct fetcher *f)
{
	CURL *easy;

	pthread_mutex_lock(&f->lock);
	easy = f->idle_count ? f->idle[--f->idle_count] : libcurl.curl_easy_init();
	pthread_mutex_unlock(&f->lock);
	if (!easy)
		abort();
	return easy;
}

static void return_handle(struct fetcher *f, CURL *easy)
{
	blocking.curl_easy_reset(easy);
	pthread_mutex_lock(&f->lock);
	if (f->idle_count < IDLE_MAX)
		f->idle[f->idle_count++] = easy;
	else
		libcurl.curl_easy_cleanup(easy);
	pthread_mutex_unlock(&f->lock);
}

static CURLcode on_tls(CURL *easy, void *tls, void *ctx)
{
	struct hop *h = ctx;
	struct fetcher *f = h->fetcher;

	(void)easy;
	pthread_mutex_lock(&f->lock);
	if (!f->trusted)
		f->trusted = upstream_trust_load(f->env, f->ca_file, h->e);
	h->failed = !f->trusted;
	pthread_mutex_unlock(&f->lock);
	if (h->failed)
		return CURLE_SSL_CACERT_BADFILE;
	libssl.SSL_CTX_set1_cert_store(tls, f->trusted);
	return CURLE_OK;
}

static bool same_server(const struct fetch_url *a, const struct fetch_url *b)
{
	return a->secure == b->secure && a->port == b->port && text_is(a->host, b->host);
}

static curl_socket_t on_socket(void *ctx, curlsocktype purpose, struct curl_sockaddr *to)
{
	struct hop *h = ctx;
	struct address a;

	(void)purpose;
	if (h->proxied ||
	    (address_from_socket(&to->addr, &a) && fetch_may_connect(h->fetcher->reach, &a, h->to.secure)))
		return socket(to->family, to->socktype | SOCK_CLOEXEC, to->protocol);
	h->refused = true;
	return CURL_SOCKET_BAD;
}

static void learn_reach(struct hop *h)
{
	enum reach unknown = REACH_UNKNOWN;
	const char *text = NULL;
	struct address a;

	libcurl.curl_easy_getinfo(h->easy, CURLINFO_PRIMARY_IP, &text);
	atomic_compare_exchange_strong(&h->fetcher->reach, &unknown,
				       !h->proxied && text && address_parse(text, &a) ? reach_of(&a)
										      : REACH_PUBLIC);
}

static const char *field_value(const char *line, const char *name)
{
	const size_t len = strlen(name);

	return strncasecmp(line, name, len) == 0 && line[len] == ':'
		       ? line + len + 1 + strspn(line + len + 1, " \t")
		       : NULL;
}

static size_t on_field(char *data, size_t one, size_t len, void *ctx)
{
	AUTO_BUF struct buf line = { 0 };
	struct hop *h = ctx;
	struct fetch *x = h->x;
	const char *value;

	buf_add(&line, data, len);
	buf_trim(&line);
	libcurl.curl_easy_getinfo(h->easy, CURLINFO_RESPONSE_CODE, &x->status);
	value = h->is_own ? field_value(buf_str(&line), "WWW-Authenticate") : NULL;
	if (value) {
		AUTO_FREE char *earlier = x->challenge;

		x->challenge = xformat("%.*s,%s", URL_MAX, earlier ? earlier : "", value);
	}
	return one * len;
}

static size_t on_body(char *data, size_t one, size_t len, void *ctx)
{
	struct hop *h = ctx;
	struct fetch *x = h->x;

	if (x->sink && (x->status == 200 || x->status == 206))
		h->failed = x->sink(x->ctx, (x->status == 206 ? x->from : 0) + h->at, data, len, h->e) < 0;
	else if (x->body.len + len > FETCH_BODY_MAX)
		h->failed = err_msg(h->e, -EFBIG, "%s sent an answer of more than %s", h->to.host,
				    text_size(FETCH_BODY_MAX).s);
	else
		buf_add(&x->body, data, len);
	h->at += len;
	return h->failed ? 0 : one * len;
}

static int on_tick(void *cancel, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up)
{
	(void)down_total, (void)down, (void)up_total, (void)up;
	return cancel && *(const atomic_bool *)cancel;
}

static struct curl_slist *add_field(struct curl_slist *fields, const char *name, const char *value)
{
	AUTO_FREE char *line = value ? xformat("%s: %s", name, value) : NULL;

	return line ? libcurl.curl_slist_append(fields, line) : fields;
}

static void prepare(struct hop *h, const char *url)
{
	const char *proxy = corporate_proxy(h->fetcher->env, CARRIED_TUNNEL, h->to.host, h->to.port);

	h->proxied = proxy;
	SET(h, URL, url);
	SET(h, PROXY, proxy ? proxy : "");
	SET(h, NOPROXY, "");
	SET(h, SUPPRESS_CONNECT_HEADERS, 1L);
	SET(h, USERAGENT, "wks/" WKS_VERSION);
	SET(h, NOSIGNAL, 1L);
	SET(h, CONNECTTIMEOUT, (long)CONNECT_SECONDS);
	SET(h, LOW_SPEED_LIMIT, 100L);
	SET(h, LOW_SPEED_TIME, (long)STALL_SECONDS);
	SET(h, BUFFERSIZE, (long)RECEIVE_SIZE);
	SET(h, ERRORBUFFER, h->error);
	SET(h, CAINFO, NULL);
	SET(h, CAPATH, NULL);
	SET(h, SSL_CTX_FUNCTION, on_tls);
	SET(h, SSL_CTX_DATA, h);
	SET(h, OPENSOCKETFUNCTION, on_socket);
	SET(h, OPENSOCKETDATA, h);
	SET(h, HEADERFUNCTION, on_field);
	SET(h, HEADERDATA, h);
	SET(h, WRITEFUNCTION, on_body);
	SET(h, WRITEDATA, h);
	SET(h, XFERINFOFUNCTION, on_tick);
	SET(h, XFERINFODATA, h->x->cancel);
	SET(h, NOPROGRESS, 0L);
	if (h->is_own && h->x->form)
		SET(h, POSTFIELDS, h->x->form);
}

static int explain(const struct hop *h, CURLcode code)
{
	/* The details of a proxy's failure may quote its URL, with its password. */
	const bool discreet = !*h->error || (h->proxied && strstr(h->error, "roxy"));
	const char *why = discreet ? libcurl.curl_easy_strerror(code) : h->error;

	if (h->failed)
		return h->e->code;
	if (code == CURLE_COULDNT_CONNECT && h->refused)
		return err_msg(h->e, -EPERM,
			       "%s has no public address, so wks does not follow the server there",
			       h->to.host);
	if (code == CURLE_PEER_FAILED_VERIFICATION)
		return err_msg(h->e, -EKEYREJECTED, "%s: %s (the setting caFile adds an authority to trust)",
			       h->to.host, why);
	if (code == CURLE_ABORTED_BY_CALLBACK)
		return err_set(h->e, -ECANCELED, "download");
	if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST ||
	    code == CURLE_COULDNT_RESOLVE_PROXY || (code == CURLE_OPERATION_TIMEDOUT && !h->x->status))
		return err_msg(h->e, -EHOSTUNREACH, "cannot reach %s: %s", h->to.host, why);
	return err_msg(h->e, -ECONNRESET, "the connection to %s broke: %s", h->to.host, why);
}

/* Replaces *url with where the answer redirects to, or with NULL. */
static int perform(struct hop *h, char **url)
{
	AUTO_FREE char *range = h->x->from ? xformat("bytes=%" PRIu64 "-", h->x->from) : NULL;
	struct curl_slist *fields = add_field(add_field(NULL, "Accept", h->x->accept), "Range", range);
	const char *next = NULL;
	curl_off_t seconds = 0;
	CURLcode code;

	fields = add_field(fields, "Authorization", h->is_own ? h->x->authorization : NULL);
	h->easy = take_handle(h->fetcher);
	prepare(h, *url);
	SET(h, HTTPHEADER, fields);
	code = blocking.curl_easy_perform(h->easy);
	if (h->x->status)
		learn_reach(h);
	/* The field may also hold a date. */
	libcurl.curl_easy_getinfo(h->easy, CURLINFO_RETRY_AFTER, &seconds);
	h->x->retry_after_ms = seconds < 0 ? 0 : (seconds < INT_MAX ? seconds : INT_MAX) * 1000;
	libcurl.curl_easy_getinfo(h->easy, CURLINFO_REDIRECT_URL, &next);
	free(*url);
	*url = next ? xstrdup(next) : NULL;
	return_handle(h->fetcher, h->easy);
	libcurl.curl_slist_free_all(fields);
	return code ? explain(h, code) : 0;
}

int fetch_once(struct fetcher *f, struct fetch *x, struct err *e)
{
	AUTO_FREE char *url = xstrdup(x->url);
	struct fetch_url first;

	for (int hops = 0; url; hops++) {
		struct hop h = { .fetcher = f, .x = x, .e = e };

		fetch_free(x);
		if (hops > REDIRECTS_MAX)
			return err_msg(e, -ELOOP, "%s redirects more than %d times", first.host,
				       REDIRECTS_MAX);
		if (fetch_url_check(url, f->reach, &h.to, e) < 0)
			return e->code;
		if (!hops)
			first = h.to;
		h.is_own = same_server(&first, &h.to);
		if (perform(&h, &url) < 0)
			return e->code;
	}
	return 0;
}

void fetch_free(struct fetch *x)
{
	buf_free(&x->body);
	free(TAKE(x->challenge));
	x->status = x->retry_after_ms = 0;
}

bool fetch_again(const struct fetch *x, int result, unsigned *tries)
{
	const bool is_busy = !result && (x->status == 408 || x->status == 429 || x->status >= 500);
	const unsigned most = result == -EHOSTUNREACH ? 2 : is_busy || result == -ECONNRESET ? TRIES_MAX : 0;
	const int pause = BACK_OFF_MS << *tries;

	if (++*tries >= most || x->retry_after_ms > WAIT_MAX_SECONDS * 1000 || (x->cancel && *x->cancel))
		return false;
	poll(NULL, 0, x->retry_after_ms > pause ? (int)x->retry_after_ms : pause);
	return true;
}

void fetch_add_field(struct buf *out, const char *name, const char *value)
{
	if (out->len && out->data[out->len - 1] != '?')
		buf_putc(out, '&');
	buf_printf(out, "%s=", name);
	for (const unsigned char *c = (const unsigned char *)value; *c; c++)
		buf_printf(out, (*c < 0x80 && isalnum(*c)) || strchr("-._~", *c) ? "%c" : "%%%02X", *c);
}
