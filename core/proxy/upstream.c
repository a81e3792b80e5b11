#include "proxy/upstream.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "proxy/engine_calls.h"
#include "proxy/upstream_trust.h"

enum { CONNECT_MS = 30000, KEPT_MAX = 2048, HEADS_MAX = 4 * HTTP_HEAD_MAX };

#define SET(t, option, value) libcurl.curl_easy_setopt((t)->easy, CURLOPT_##option, value)

struct upstream {
	struct task task;
	CURLM *multi;
	int64_t due; /* when libcurl wants to be called, or 0 */
	const struct strv *env;
	const char *ca_file;
	X509_STORE *trusted;
};

struct transfer {
	struct upstream *upstream;
	struct task *task;
	CURL *easy;
	struct curl_slist *fields, *resolve, *connect_to;
	struct addresses addresses;
	struct upload *upload;
	struct reply reply;
	int *offered, socket;
	int paused; /* CURLPAUSE_ bits */
	bool proxied, dial, layered; /* layered: the socket carries libcurl's TLS */
	bool adopting; /* the offered socket is being used */
	bool opened; /* its connection is not a reused one */
	bool outdated; /* a reused connection led to an address that is not among `addresses` */
	bool answered; /* sending was resumed after an error status */
	char error[CURL_ERROR_SIZE];
};

static void fail(struct transfer *t, const char *why)
{
	if (!*t->reply.error)
		snprintf(t->reply.error, sizeof(t->reply.error), "%.500s", why);
	t->reply.done = true;
	task_wake(t->task);
}

/* libcurl may drop a dialled connection as idle until it has been read from, so that is done at once. */
static void keep_socket(struct transfer *t)
{
	curl_socket_t fd = CURL_SOCKET_BAD;
	size_t len = 0;

	libcurl.curl_easy_getinfo(t->easy, CURLINFO_ACTIVESOCKET, &fd);
	if ((t->socket = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0)
		fail(t, strerror(errno));
	else if (t->layered && !libcurl.curl_easy_recv(t->easy, buf_room(&t->reply.body, 1), 1, &len))
		buf_grew(&t->reply.body, len);
}

/* Such a server ends the handshake with an alert, or answers with what is no status line. */
static bool lacks_http1(const struct transfer *t, CURLcode code)
{
	return (code == CURLE_SSL_CONNECT_ERROR && strstr(t->error, "alert no application protocol")) ||
	       (code == CURLE_UNSUPPORTED_PROTOCOL && t->reply.connected);
}

static void finish(struct transfer *t, CURLcode code)
{
	/* The details of these may quote the proxy's URL, with its password. */
	bool discreet = code == CURLE_COULDNT_RESOLVE_PROXY || code == CURLE_UNSUPPORTED_PROTOCOL ||
			strstr(t->error, "nsupported proxy");

	if (t->outdated) {
		t->outdated = false;
		libcurl.curl_multi_remove_handle(t->upstream->multi, t->easy);
		SET(t, FRESH_CONNECT, 1L);
		SET(t, RESOLVE, t->resolve);
		if (libcurl.curl_multi_add_handle(t->upstream->multi, t->easy) == CURLM_OK)
			return;
	}
	if (code == CURLE_PEER_FAILED_VERIFICATION) {
		AUTO_FREE char *why = xformat("%s (the setting caFile adds an authority to trust)", t->error);

		fail(t, why);
	} else if (lacks_http1(t, code)) {
		fail(t,
		     "it does not speak HTTP/1.1 (only HTTP/2, perhaps), which wks needs to put in a secret "
		     "or to read a request");
	} else if (code) {
		fail(t, *t->error && !discreet ? t->error : libcurl.curl_easy_strerror(code));
	} else if (t->dial) {
		keep_socket(t);
	}
	t->reply.done = true;
	task_wake(t->task);
}

static void act(struct upstream *u, curl_socket_t fd, int events)
{
	int count;

	libcurl.curl_multi_socket_action(u->multi, fd, events, &count);
	for (const CURLMsg *m; (m = libcurl.curl_multi_info_read(u->multi, &count));) {
		void *t = NULL;

		libcurl.curl_easy_getinfo(m->easy_handle, CURLINFO_PRIVATE, &t);
		if (m->msg == CURLMSG_DONE)
			finish(t, m->data.result);
	}
}

static void on_socket(void *ctx, int fd, uint32_t events)
{
	act(ctx, fd,
	    (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
		    (events & (EPOLLOUT | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_OUT : 0));
}

static int on_interest(CURL *easy, curl_socket_t fd, int what, void *ctx, void *socket_ctx)
{
	uint32_t events = (what & CURL_POLL_IN ? EPOLLIN : 0u) | (what & CURL_POLL_OUT ? EPOLLOUT : 0u);
	struct upstream *u = ctx;

	(void)easy;
	(void)socket_ctx;
	if (events)
		loop_watch(u->task.loop, fd, events, on_socket, u);
	else
		loop_unwatch(u->task.loop, fd);
	return 0;
}

static int on_timer(CURLM *multi, long ms, void *ctx)
{
	struct upstream *u = ctx;

	(void)multi;
	/* Both clocks round down, and libcurl does not ask again after a call that came early. */
	u->due = ms < 0 ? 0 : clock_ms() + ms + (ms > 0);
	if (u->due && task_past(&u->task, u->due))
		task_wake(&u->task);
	return 0;
}

static void run(void *ctx)
{
	struct upstream *u = ctx;

	if (u->due && task_past(&u->task, u->due)) {
		u->due = 0;
		act(u, CURL_SOCKET_TIMEOUT, 0);
	}
}

struct upstream *upstream_new(struct loop *loop, const struct strv *env, const char *ca_file, struct err *e)
{
	struct upstream *u;
	CURLM *multi;

	if (libcurl_load(e) < 0 || libssl_load(e) < 0)
		return NULL;
	if (libcurl.curl_global_init(CURL_GLOBAL_DEFAULT) || !(multi = libcurl.curl_multi_init())) {
		err_msg(e, -EIO, "libcurl does not start");
		return NULL;
	}
	u = xalloc(sizeof(*u));
	*u = (struct upstream){ .multi = multi, .env = env, .ca_file = ca_file };
	task_add(loop, &u->task, run, u);
	libcurl.curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_interest);
	libcurl.curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, u);
	libcurl.curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timer);
	libcurl.curl_multi_setopt(multi, CURLMOPT_TIMERDATA, u);
	libcurl.curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)KEPT_MAX);
	return u;
}

void upstream_free(struct upstream *u)
{
	if (!u)
		return;
	libcurl.curl_multi_cleanup(u->multi);
	libssl.X509_STORE_free(u->trusted);
	task_remove(&u->task);
	free(u);
}

static CURLcode on_tls_context(CURL *easy, void *context, void *ctx)
{
	struct transfer *t = ctx;
	struct upstream *u = t->upstream;
	struct err e;

	(void)easy;
	if (!u->trusted && !(u->trusted = upstream_trust_load(u->env, u->ca_file, &e))) {
		snprintf(t->reply.error, sizeof(t->reply.error), "%.500s", e.msg);
		return CURLE_SSL_CACERT_BADFILE;
	}
	libssl.SSL_CTX_set1_cert_store(context, u->trusted);
	libssl.SSL_CTX_ctrl(context, SSL_CTRL_MODE, SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER, NULL);
	return CURLE_OK;
}

static bool is_permitted(const struct transfer *t, const char *address)
{
	for (size_t i = 0; i < t->addresses.count; i++)
		if (text_is(endpoint_text(&t->addresses.list[i].any).s, address))
			return true;
	return t->proxied;
}

static curl_socket_t on_open(void *ctx, curlsocktype purpose, struct curl_sockaddr *address)
{
	struct transfer *t = ctx;

	(void)purpose;
	if (!is_permitted(t, endpoint_text(&address->addr).s))
		return CURL_SOCKET_BAD;
	t->adopting = !t->proxied && t->offered && *t->offered >= 0;
	t->opened = true;
	if (t->adopting)
		return fd_take(t->offered);
	return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static int on_opened(void *ctx, curl_socket_t fd, curlsocktype purpose)
{
	const struct transfer *t = ctx;

	(void)fd;
	(void)purpose;
	return t->adopting ? CURL_SOCKOPT_ALREADY_CONNECTED : CURL_SOCKOPT_OK;
}

static int on_connected(void *ctx, char *address, char *local_address, int port, int local_port)
{
	struct transfer *t = ctx;

	(void)local_address;
	(void)port;
	(void)local_port;
	t->outdated = !t->opened && !is_permitted(t, address);
	if (t->outdated)
		return CURL_PREREQFUNC_ABORT;
	if (t->offered)
		fd_drop(t->offered);
	t->reply.connected = true;
	task_wake(t->task);
	return CURL_PREREQFUNC_OK;
}

static void append(struct curl_slist **list, const char *line)
{
	if (!(*list = libcurl.curl_slist_append(*list, line)))
		abort();
}

static void put_host(struct buf *out, const char *host)
{
	buf_printf(out, strchr(host, ':') ? "[%s]" : "%s", host);
}

static void pin_addresses(struct transfer *t, const struct destination *to)
{
	AUTO_BUF struct buf line = { 0 };
	union endpoint literal;

	if (to->peer_port != to->port || !text_is(to->peer, to->host)) {
		buf_puts(&line, "::");
		put_host(&line, to->peer);
		buf_printf(&line, ":%u", to->peer_port);
		append(&t->connect_to, line.data);
		SET(t, CONNECT_TO, t->connect_to);
	}
	if (endpoint_parse(to->peer, &literal))
		return;
	buf_cut(&line, 0);
	buf_printf(&line, "+%s:%u", to->peer, to->peer_port);
	for (size_t i = 0; i < to->addresses.count; i++) {
		buf_putc(&line, i ? ',' : ':');
		put_host(&line, endpoint_text(&to->addresses.list[i].any).s);
	}
	append(&t->resolve, line.data);
	SET(t, RESOLVE, t->resolve);
}

static void put_origin(struct buf *out, const struct destination *to)
{
	buf_puts(out, to->tls ? "https://" : "http://");
	put_host(out, to->host);
	if (to->port != (to->tls ? 443 : 80))
		buf_printf(out, ":%u", to->port);
}

static struct transfer *transfer_new(struct upstream *u, const struct destination *to, struct task *task)
{
	struct transfer *t = xalloc(sizeof(*t));
	AUTO_BUF struct buf url = { 0 };

	t->upstream = u;
	t->task = task;
	t->socket = -1;
	t->addresses = to->addresses;
	t->proxied = to->proxy;
	t->layered = to->tls || (to->proxy && strncasecmp(to->proxy, "https:", 6) == 0);
	if (!(t->easy = libcurl.curl_easy_init()))
		abort();
	put_origin(&url, to);
	SET(t, URL, url.data);
	SET(t, PRIVATE, t);
	SET(t, ERRORBUFFER, t->error);
	SET(t, NOSIGNAL, 1L);
	SET(t, HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	SET(t, CONNECTTIMEOUT_MS, (long)CONNECT_MS);
	SET(t, TCP_KEEPALIVE, 1L);
	SET(t, PROXY, to->proxy ? to->proxy : "");
	SET(t, NOPROXY, "");
	SET(t, SUPPRESS_CONNECT_HEADERS, 1L);
	SET(t, OPENSOCKETFUNCTION, on_open);
	SET(t, OPENSOCKETDATA, t);
	SET(t, SOCKOPTFUNCTION, on_opened);
	SET(t, SOCKOPTDATA, t);
	SET(t, CAINFO, NULL);
	SET(t, CAPATH, NULL);
	SET(t, PROXY_CAINFO, NULL);
	SET(t, PROXY_CAPATH, NULL);
	SET(t, CA_CACHE_TIMEOUT, 0L);
	SET(t, SSL_CTX_DATA, t);
	if (SET(t, SSL_CTX_FUNCTION, on_tls_context) && t->layered)
		fail(t, "this libcurl does not use OpenSSL; install one that does");
	if (!to->proxy)
		pin_addresses(t, to);
	return t;
}

static struct transfer *start(struct transfer *t)
{
	if (!t->reply.done && libcurl.curl_multi_add_handle(t->upstream->multi, t->easy))
		fail(t, "libcurl takes no more transfers");
	return t;
}

struct transfer *transfer_dial(struct upstream *u, const struct destination *to, struct task *task)
{
	struct transfer *t = transfer_new(u, to, task);

	t->dial = true;
	SET(t, CONNECT_ONLY, 1L);
	SET(t, FRESH_CONNECT, 1L);
	SET(t, HTTPPROXYTUNNEL, (long)t->proxied);
	return start(t);
}

static size_t on_head(char *data, size_t size, size_t len, void *ctx)
{
	struct transfer *t = ctx;

	(void)size;
	if (t->reply.heads.len > HEADS_MAX) {
		snprintf(t->reply.error, sizeof(t->reply.error), "the response's headers are too long");
		return 0;
	}
	buf_add(&t->reply.heads, data, len);
	task_wake(t->task);
	return len;
}

static size_t on_body(char *data, size_t size, size_t len, void *ctx)
{
	struct transfer *t = ctx;

	(void)size;
	task_wake(t->task);
	if (t->reply.body.len >= 4 * WINDOW) {
		t->paused |= CURLPAUSE_RECV;
		return CURL_WRITEFUNC_PAUSE;
	}
	buf_add(&t->reply.body, data, len);
	return len;
}

static size_t on_upload(char *to, size_t size, size_t count, void *ctx)
{
	struct transfer *t = ctx;
	struct upload *up = t->upload;
	size_t len = min_size(size * count, up->ready - up->sent);

	up->wanted = true;
	task_wake(t->task);
	if (!len && !up->complete) {
		t->paused |= CURLPAUSE_SEND;
		return CURL_READFUNC_PAUSE;
	}
	memcpy(to, buf_str(&up->data) + up->sent, len);
	up->sent += len;
	return len;
}

/* A connection that was kept for reuse turned out dead, and the request starts again on another. */
static int on_rewind(void *ctx, curl_off_t offset, int origin)
{
	struct transfer *t = ctx;

	if (offset || origin != SEEK_SET || t->upload->clipped)
		return CURL_SEEKFUNC_FAIL;
	t->upload->sent = 0;
	return CURL_SEEKFUNC_OK;
}

static int on_trailers(struct curl_slist **list, void *ctx)
{
	const struct transfer *t = ctx;

	for (size_t i = 0; i < t->upload->trailers.n; i++)
		append(list, t->upload->trailers.v[i]);
	return CURL_TRAILERFUNC_OK;
}

/* To libcurl "Name:" means that it must not add the field, and "Name;" means an empty one. */
static void set_fields(struct transfer *t, const struct strv *fields)
{
	for (size_t i = 0; i < fields->n; i++) {
		const char *line = fields->v[i];
		int name_len = (int)strcspn(line, ":");
		AUTO_FREE char *empty =
			text_is(line + name_len, ": ") ? xformat("%.*s;", name_len, line) : NULL;

		append(&t->fields, empty ? empty : line);
	}
	append(&t->fields, "Accept:");
	append(&t->fields, "Expect:");
	SET(t, HTTPHEADER, t->fields);
}

struct transfer *transfer_request(struct upstream *u, const struct destination *to,
				  const struct request *request, struct task *task)
{
	struct transfer *t = transfer_new(u, to, task);
	const struct http_head *head = request->head;
	AUTO_BUF struct buf target = { 0 };

	t->upload = request->upload;
	t->upload->sent = 0;
	t->offered = request->socket;
	if (to->proxy && !to->tls && strncasecmp(to->proxy, "socks", 5) != 0)
		put_origin(&target, to);
	if (!target.len || *head->path == '/')
		buf_puts(&target, head->path);
	SET(t, REQUEST_TARGET, target.data);
	SET(t, CUSTOMREQUEST, head->method);
	set_fields(t, request->fields);
	SET(t, BUFFERSIZE, (long)WINDOW);
	SET(t, PREREQFUNCTION, on_connected);
	SET(t, PREREQDATA, t);
	SET(t, HEADERFUNCTION, on_head);
	SET(t, HEADERDATA, t);
	SET(t, WRITEFUNCTION, on_body);
	SET(t, WRITEDATA, t);
	SET(t, READFUNCTION, on_upload);
	SET(t, READDATA, t);
	SET(t, SEEKFUNCTION, on_rewind);
	SET(t, SEEKDATA, t);
	if (text_is(head->method, "HEAD")) {
		SET(t, NOBODY, 1L);
	} else if (head->framing != FRAMING_NONE) {
		SET(t, UPLOAD, 1L);
		SET(t, INFILESIZE_LARGE,
		    head->framing == FRAMING_LENGTH ? (curl_off_t)head->length : (curl_off_t)-1);
	}
	if (head->framing == FRAMING_CHUNKED) {
		SET(t, TRAILERFUNCTION, on_trailers);
		SET(t, TRAILERDATA, t);
	}
	return start(t);
}

struct reply *transfer_reply(struct transfer *t)
{
	return &t->reply;
}

void transfer_resume(struct transfer *t)
{
	int paused = t->paused;
	long status = 0;

	if (!paused || t->reply.done)
		return;
	if (t->reply.body.len < WINDOW)
		paused &= ~CURLPAUSE_RECV;
	if (t->upload->sent < t->upload->ready || t->upload->complete)
		paused &= ~CURLPAUSE_SEND;
	/* After an error status libcurl sends no more, but does not finish while sending is paused. */
	libcurl.curl_easy_getinfo(t->easy, CURLINFO_RESPONSE_CODE, &status);
	if (status >= 300 && !t->answered && (paused & CURLPAUSE_SEND)) {
		t->answered = true;
		paused &= ~CURLPAUSE_SEND;
	}
	if (paused == t->paused)
		return;
	t->paused = paused;
	if (libcurl.curl_easy_pause(t->easy, paused))
		fail(t, "the transfer could not go on");
}

int transfer_stream(struct transfer *t, struct stream *out)
{
	int r = stream_open(out, fd_take(&t->socket), t->layered ? t->easy : NULL, t->task);

	buf_add(&out->in, t->reply.body.data, t->reply.body.len);
	buf_cut(&t->reply.body, 0);
	return r;
}

void transfer_free(struct transfer **transfer)
{
	struct transfer *t = TAKE(*transfer);

	if (!t)
		return;
	libcurl.curl_multi_remove_handle(t->upstream->multi, t->easy);
	libcurl.curl_easy_cleanup(t->easy);
	libcurl.curl_slist_free_all(t->fields);
	libcurl.curl_slist_free_all(t->resolve);
	libcurl.curl_slist_free_all(t->connect_to);
	buf_free(&t->reply.heads);
	buf_free(&t->reply.body);
	fd_drop(&t->socket);
	free(t);
}
