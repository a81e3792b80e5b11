#include "proxy/stream.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "proxy/engine_calls.h"

static void on_socket(void *ctx, int fd, uint32_t events)
{
	struct stream *s = ctx;
	bool gone = events & (EPOLLHUP | EPOLLERR);

	(void)fd;
	s->readable |= gone || (events & EPOLLIN);
	s->writable |= gone || (events & EPOLLOUT);
	s->hung_up |= gone;
	task_wake(s->task);
}

int stream_open(struct stream *s, int fd, void *easy, struct task *task)
{
	*s = (struct stream){ .fd = fd, .task = task, .easy = easy, .readable = true, .writable = true };
	fd_nonblock(fd);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return loop_watch(task->loop, fd, EPOLLIN | EPOLLOUT | EPOLLET, on_socket, s);
}

bool stream_end_tls(struct stream *s, struct ssl_ctx_st *context)
{
	BIO *sniffed;

	if (!(s->ssl = libssl.SSL_new(context)) || !libssl.SSL_set_wfd(s->ssl, s->fd) ||
	    !(sniffed = libssl.BIO_new(libssl.BIO_s_mem())))
		return false;
	libssl.SSL_set0_rbio(s->ssl, sniffed);
	if (libssl.BIO_write(sniffed, s->in.data, (int)s->in.len) <= 0)
		return false;
	libssl.SSL_ctrl(s->ssl, SSL_CTRL_MODE,
			SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
				SSL_MODE_RELEASE_BUFFERS,
			NULL);
	/* HTTP's own framing shows whether a request was cut short. */
	libssl.SSL_set_options(s->ssl, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
	libssl.SSL_set_read_ahead(s->ssl, 1);
	libssl.SSL_set_accept_state(s->ssl);
	buf_cut(&s->in, 0);
	s->got = 0;
	s->replaying = s->readable = true;
	s->ended = false;
	return true;
}

bool stream_in_handshake(const struct stream *s)
{
	return s->ssl && !libssl.SSL_is_init_finished(s->ssl);
}

/* This and the next two return a count, 0 at the end, -EINTR to try again, -EAGAIN to wait, or an error. */
static ssize_t tls_result(struct stream *s, int r)
{
	if (r > 0)
		return r;
	switch (libssl.SSL_get_error(s->ssl, r)) {
	case SSL_ERROR_WANT_READ:
		if (s->replaying) {
			s->replaying = false;
			return libssl.SSL_set_rfd(s->ssl, s->fd) ? -EINTR : -ENOMEM;
		}
		s->readable = false;
		return -EAGAIN;
	case SSL_ERROR_WANT_WRITE:
		s->writable = false;
		return -EAGAIN;
	case SSL_ERROR_ZERO_RETURN:
		return 0;
	default:
		s->tls_error = libssl.ERR_reason_error_string(libssl.ERR_peek_error());
		libssl.ERR_clear_error();
		s->ended = s->shut = s->hung_up = true;
		return -EPROTO;
	}
}

static ssize_t read_some(struct stream *s, char *to, size_t len)
{
	ssize_t r;

	if (s->ssl) {
		libssl.ERR_clear_error();
		return tls_result(s, libssl.SSL_read(s->ssl, to, (int)len));
	}
	if (s->easy) {
		CURLcode code = libcurl.curl_easy_recv(s->easy, to, len, &len);

		r = code == CURLE_OK ? (ssize_t)len : code == CURLE_AGAIN ? -EAGAIN : -EIO;
	} else if ((r = recv(s->fd, to, len, 0)) < 0) {
		r = -errno;
	}
	s->readable = r != -EAGAIN;
	return r;
}

static ssize_t write_some(struct stream *s, const char *from, size_t len)
{
	ssize_t r;

	if (s->ssl) {
		libssl.ERR_clear_error();
		return tls_result(s, libssl.SSL_write(s->ssl, from, (int)len));
	}
	if (s->easy) {
		CURLcode code = libcurl.curl_easy_send(s->easy, from, len, &len);

		r = code == CURLE_OK ? (ssize_t)len : code == CURLE_AGAIN ? -EAGAIN : -EIO;
	} else if ((r = send(s->fd, from, len, MSG_NOSIGNAL)) < 0) {
		r = -errno;
	}
	s->writable = r != -EAGAIN;
	return r;
}

bool stream_fill(struct stream *s)
{
	bool changed = false;

	while (s->readable && !s->ended && s->in.len < WINDOW) {
		size_t room = WINDOW - s->in.len;
		ssize_t r = read_some(s, buf_room(&s->in, room), room);

		if (r == -EAGAIN)
			break;
		if (r > 0) {
			buf_grew(&s->in, (size_t)r);
			s->got += (size_t)r;
		} else if (r != -EINTR) {
			s->ended = true;
		}
		changed = true;
	}
	return changed;
}

bool stream_flush(struct stream *s)
{
	size_t at = 0;

	while (s->writable && !s->shut && at < s->out.len) {
		ssize_t r = write_some(s, s->out.data + at, s->out.len - at);

		if (r == -EAGAIN)
			break;
		if (r > 0)
			at += (size_t)r;
		else if (r != -EINTR)
			s->shut = true;
	}
	s->put += at;
	if (s->shut)
		at = s->out.len;
	buf_skip(&s->out, at);
	return at > 0;
}

bool stream_shut(struct stream *s)
{
	if (s->shut || s->out.len)
		return false;
	if (s->ssl && !stream_in_handshake(s)) {
		int r;

		libssl.ERR_clear_error();
		r = libssl.SSL_shutdown(s->ssl);
		if (r < 0 && libssl.SSL_get_error(s->ssl, r) == SSL_ERROR_WANT_WRITE)
			return false;
	}
	shutdown(s->fd, SHUT_WR);
	s->shut = true;
	return true;
}

int stream_detach(struct stream *s)
{
	int fd = s->fd;

	if (fd >= 0)
		loop_unwatch(s->task->loop, fd);
	if (s->ssl)
		libssl.SSL_free(s->ssl);
	buf_free(&s->in);
	buf_free(&s->out);
	*s = (struct stream){ .fd = -1 };
	return fd;
}

void stream_close(struct stream *s)
{
	int fd = stream_detach(s);

	fd_drop(&fd);
}
