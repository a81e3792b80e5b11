/* The init as a command. A keeper starts an MCP server ahead of time and holds its pipes. A bridge, which
 * the agent runs in the server's place, fetches the pipes; those who come later get a new server's. */
#include "wire/mcp.h"

#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/sock.h"
#include "base/text.h"
#include "guest/guest.h"

#define SOCKETS MCP_FOLDER "/servers"

enum { INIT_SIZE_MAX = 64 << 20, LOG_SHOWN = 1000, LOOK_US = 5000 };

struct server {
	const char *name;
	const char *const *argv;
	uint16_t port;
	pid_t pid;
	int in, out; /* our ends of its stdin and stdout, or -1 */
};

static char *log_path(const char *name)
{
	return xformat("/tmp/wks-mcp-%s.log", name);
}

static char *socket_path(const char *name)
{
	return xformat(SOCKETS "/%s", name);
}

/* Adds the end of what the server wrote to e's message. */
static int quote_log(const char *name, struct err *e)
{
	AUTO_FREE char *path = log_path(name);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_BUF struct buf tail = { 0 };
	ssize_t n;

	lseek(fd, -LOG_SHOWN, SEEK_END);
	n = read(fd, buf_room(&tail, LOG_SHOWN), LOG_SHOWN);
	buf_grew(&tail, n > 0 ? (size_t)n : 0);
	buf_trim(&tail);
	return tail.len ? err_msg(e, e->code, "%s:\n%s", e->msg, tail.data) : e->code;
}

static int install(struct err *e)
{
	AUTO_BUF struct buf self = { 0 };

	if (dir_make(AT_FDCWD, SOCKETS, 0755, e) < 0 ||
	    file_read(AT_FDCWD, GUEST_SELF, INIT_SIZE_MAX, &self, e) < 0)
		return e->code;
	if (chmod(SOCKETS, 01777) < 0)
		return err_set(e, -errno, "open up %s", SOCKETS);
	return file_replace(AT_FDCWD, MCP_BRIDGE, self.data, self.len, 0755, e);
}

static void let_go(struct server *s)
{
	fd_drop(&s->in);
	fd_drop(&s->out);
}

static int launch(struct server *s, struct err *e)
{
	AUTO_FREE char *path = log_path(s->name);
	AUTO_FD int log = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
	struct proc proc = { .argv = s->argv, .out = log, .err = log };
	int in[2] = { -1, -1 }, out[2] = { -1, -1 };

	let_go(s);
	if (log < 0)
		return err_set(e, -errno, "open %s", path);
	if (!s->port && (pipe2(in, O_CLOEXEC) < 0 || pipe2(out, O_CLOEXEC) < 0 || write(in[1], " ", 1) < 0)) {
		s->pid = err_set(e, -errno, "make a pipe");
	} else {
		proc.in = s->port ? 0 : in[0];
		proc.out = s->port ? log : out[1];
		s->pid = proc_start(&proc, e);
	}
	fd_drop(&in[0]);
	fd_drop(&out[1]);
	s->in = in[1];
	s->out = out[0];
	if (s->pid == -ENOENT)
		err_msg(e, -ENOENT,
			"%s is not in the sandbox; the settings \"packages\" and \"tools\" add programs",
			s->argv[0]);
	return s->pid < 0 ? e->code : 0;
}

static bool accepts(const void *address, socklen_t len)
{
	AUTO_FD int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	return connect(fd, (const struct sockaddr *)address, len) == 0;
}

static bool is_up(const struct server *s)
{
	const struct sockaddr_in four = { .sin_family = AF_INET,
					  .sin_port = htons(s->port),
					  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const struct sockaddr_in6 six = { .sin6_family = AF_INET6,
					  .sin6_port = htons(s->port),
					  .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int unread = 1;

	if (s->port)
		return accepts(&four, sizeof(four)) || accepts(&six, sizeof(six));
	return ioctl(s->in, FIONREAD, &unread) == 0 && !unread;
}

/* A stdio server is up once it reads. Its pipe starts with one space, which JSON allows before the
 * client's first message, so the handshake stays the client's. */
static int await_up(const struct server *s, struct err *e)
{
	const int64_t deadline = clock_ms() + MCP_START_MS;
	int status;

	for (; !is_up(s); usleep(LOOK_US)) {
		/* One that listens on a port may go into the background. */
		if (waitpid(s->pid, &status, WNOHANG) > 0 && (status || !s->port))
			err_msg(e, -EIO, "it ended with status %d", proc_status(status));
		else if (!clock_left(deadline))
			err_msg(e, -ETIMEDOUT, "it has not %s after %s",
				s->port ? "opened its port" : "read its input",
				text_duration(MCP_START_MS).s);
		else
			continue;
		return quote_log(s->name, e);
	}
	return 0;
}

static bool is_unused(const struct server *s)
{
	struct pollfd ends[] = { { .fd = s->in }, { .fd = s->out } };

	return s->in >= 0 && poll(ends, COUNT(ends), 0) == 0;
}

/* The answer is one byte with the two pipes, or the reason why there are none. */
static void hand_over(struct server *s, int client)
{
	struct err e;

	if (!is_unused(s) && launch(s, &e) < 0)
		fd_write_all(client, e.msg, strlen(e.msg));
	else if (sock_send(client, "", 1, (const int[]){ s->in, s->out }, 2) == 0)
		let_go(s);
}

/* Writes to `report` what went wrong with the start, if anything, and closes it. */
static void keep(struct server *s, int report) __attribute__((noreturn));
static void keep(struct server *s, int report)
{
	AUTO_FREE char *path = socket_path(s->name);
	const int null = open("/dev/null", O_RDWR | O_CLOEXEC), listener = s->port ? -1 : sock_listen(path);
	struct err e;

	setsid();
	for (int fd = 0; fd < 3; fd++)
		dup2(null, fd);
	if ((!s->port && listener < 0 && err_set(&e, listener, "listen at %s", path) < 0) ||
	    launch(s, &e) < 0 || await_up(s, &e) < 0)
		fd_write_all(report, e.msg, strlen(e.msg));
	signal(SIGCHLD, SIG_IGN);
	close(report);
	for (;;) {
		AUTO_FD int client = fd_wait(listener, POLLIN, -1) > 0 ? sock_accept(listener) : -1;

		if (client >= 0)
			hand_over(s, client);
	}
}

/* What kept the server from starting goes to stdout. */
static int start(const char *name, const char *port, char **argv, struct err *e)
{
	uint64_t number;
	int report[2];
	pid_t keeper;

	if (!parse_count(port, UINT16_MAX, &number))
		return err_msg(e, -EINVAL, "'%s' is not a port", port);
	if (pipe2(report, O_CLOEXEC) < 0)
		return err_set(e, -errno, "make a pipe");
	keeper = fork();
	if (keeper < 0)
		return err_set(e, -errno, "fork");
	close(report[keeper != 0]);
	if (keeper == 0)
		keep(&(struct server){ name, (const char *const *)argv, (uint16_t)number, 0, -1, -1 },
		     report[1]);
	fd_copy(report[0], STDOUT_FILENO);
	return 0;
}

static atomic_bool client_is_done;
static int server_ends[SOCK_FDS_MAX];

static void *pass_requests(void *ctx)
{
	(void)ctx;
	client_is_done = fd_copy(STDIN_FILENO, server_ends[0]) == 0;
	close(server_ends[0]);
	return NULL;
}

static int bridge(const char *name, struct err *e)
{
	AUTO_FREE char *path = socket_path(name);
	AUTO_FD int keeper = sock_connect(path);
	char reason[sizeof(e->msg)] = "";
	pthread_t thread;
	size_t count = 0;

	if (keeper < 0)
		return err_set(e, keeper, "reach the MCP server '%s' of the setting \"mcp\"", name);
	if (sock_receive(keeper, reason, sizeof(reason) - 1, server_ends, &count) < 0 || count != 2)
		return err_msg(e, -EIO, "the MCP server '%s' did not start: %s", name, reason);
	if (pthread_create(&thread, NULL, pass_requests, NULL) != 0)
		return err_msg(e, -EAGAIN, "cannot start a thread");
	if (fd_copy(server_ends[1], STDOUT_FILENO) < 0 || client_is_done)
		return 0;
	err_msg(e, -EPIPE, "the MCP server '%s' has ended", name);
	return quote_log(name, e);
}

int mcp_main(int argc, char **argv)
{
	struct err e;
	int r = err_msg(&e, -EINVAL, "usage: %s %s NAME", MCP_BRIDGE, MCP_CONNECT);

	signal(SIGPIPE, SIG_IGN);
	if (argc == 2 && text_is(argv[1], MCP_INSTALL))
		r = install(&e);
	else if (argc > 4 && text_is(argv[1], MCP_START))
		r = start(argv[2], argv[3], argv + 4, &e);
	else if (argc == 3 && text_is(argv[1], MCP_CONNECT))
		r = bridge(argv[2], &e);
	if (r < 0)
		dprintf(STDERR_FILENO, "wks: %s\n", e.msg);
	return r < 0;
}
