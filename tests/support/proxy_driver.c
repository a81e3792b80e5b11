/* Drives the proxy from the host, with no sandbox.
 *
 * usage: proxy_driver [--allow RULE] [--deny RULE] [--route NAME:PORT=HOST:PORT] [--secret NAME]
 *                     [--ca-file FILE] [--ask MS] [--authority FILE] [--quiet] HOST:PORT...
 *
 * Each HOST:PORT gets a loopback port, whose connections reach the proxy as connections to it. Secrets are
 * those stored under WKS_HOME. --authority writes the local authority's certificate. Output is JSON lines:
 * first {"ports":{"HOST:PORT":N},"env":["NAME=placeholder"]}, then events (unless --quiet) and
 * {"asking":"HOST","port":N}. Each line of input is answered by {"result":...}: "allow RULE", "deny RULE",
 * "yes RULE", "no RULE", "waiting", "block" or "unblock". It ends at SIGTERM or SIGINT. */
#include <getopt.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/json.h"
#include "proxy/authority.h"
#include "proxy/http.h"
#include "proxy/proxy.h"

enum { SIGNALS, INPUT, FIRST_LISTENER, WATCHED_MAX = 64 };

struct place {
	char host[HOST_MAX + 1];
	uint16_t port;
};

static void check(bool ok, const char *why)
{
	if (ok)
		return;
	fprintf(stderr, "proxy_driver: %s\n", why);
	exit(2);
}

static void print(struct json_object *line)
{
	printf("%s\n", json_text(line));
	fflush(stdout);
	json_object_put(line);
}

static void on_event(void *ctx, const struct net_event *event)
{
	struct json_object *line = json_object_new_object();

	(void)ctx;
	json_set_text(line, "host", event->host);
	json_set_int(line, "port", event->port);
	json_set_text(line, "method", event->method);
	json_set_text(line, "path", event->path);
	json_set_bool(line, "allowed", event->allowed);
	json_set_text(line, "rule", event->rule);
	json_set_text(line, "reason", event->reason);
	json_set_text(line, "fix", event->fix);
	json_set_text(line, "secrets", event->secrets);
	json_set_int(line, "status", event->status);
	json_set_int(line, "sent", (int64_t)event->sent);
	json_set_int(line, "received", (int64_t)event->received);
	json_set_int(line, "started", event->started);
	json_set_int(line, "ended", event->ended);
	print(line);
}

static void on_asking(void *ctx, const char *host, uint16_t port)
{
	struct json_object *line = json_object_new_object();

	(void)ctx;
	json_set_text(line, "asking", host);
	json_set_int(line, "port", port);
	print(line);
}

static void obey(struct proxy *proxy, char *rule)
{
	struct json_object *line = json_object_new_object();
	const char *word = strsep(&rule, " ");
	AUTO_STRV struct strv waiting = { 0 };
	struct err e = { 0 };

	if (rule && (text_is(word, "allow") || text_is(word, "deny"))) {
		json_set_int(line, "result",
			     proxy_add_rule(proxy, *word == 'a' ? VERDICT_ALLOW : VERDICT_DENY, rule, &e));
	} else if (rule && (text_is(word, "yes") || text_is(word, "no"))) {
		json_set_int(line, "result",
			     proxy_answer(proxy, *word == 'y' ? VERDICT_ALLOW : VERDICT_DENY, rule, &e));
	} else if (text_is(word, "block") || text_is(word, "unblock")) {
		json_set_int(line, "result", (int64_t)proxy_block(proxy, *word == 'b'));
	} else {
		check(text_is(word, "waiting"), "unknown command");
		proxy_waiting(proxy, &waiting);
		json_set_list(line, "result", &waiting);
	}
	json_set_text(line, "error", e.code ? e.msg : NULL);
	print(line);
}

static bool read_commands(struct proxy *proxy, struct buf *input)
{
	ssize_t len = read(STDIN_FILENO, buf_room(input, 4096), 4096);

	buf_grew(input, len > 0 ? (size_t)len : 0);
	for (char *end; (end = strchr(input->data, '\n')); buf_skip(input, (size_t)(end + 1 - input->data))) {
		*end = '\0';
		obey(proxy, input->data);
	}
	return len > 0;
}

static int listen_on_loopback(uint16_t *port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	socklen_t len = sizeof(address);

	check(fd >= 0 && bind(fd, (struct sockaddr *)&address, len) == 0 && listen(fd, SOMAXCONN) == 0 &&
		      getsockname(fd, (struct sockaddr *)&address, &len) == 0,
	      "cannot listen on loopback");
	*port = ntohs(address.sin_port);
	return fd;
}

static void serve(struct proxy *proxy, const struct vault *vault, char **names, size_t count, int signals)
{
	struct pollfd watched[WATCHED_MAX] = {
		[SIGNALS] = { signals, POLLIN, 0 }, [INPUT] = { STDIN_FILENO, POLLIN, 0 }
	};
	struct json_object *line = json_object_new_object(), *ports = json_object_new_object();
	struct place places[WATCHED_MAX];
	AUTO_STRV struct strv variables = { 0 };
	AUTO_BUF struct buf input = { 0 };

	check(count && count <= WATCHED_MAX - FIRST_LISTENER, "give 1 to 62 of HOST:PORT");
	for (size_t i = 0; i < count; i++) {
		uint16_t port;

		check(http_split_authority(names[i], places[i].host, sizeof(places[i].host), &places[i].port),
		      "expected HOST:PORT");
		watched[FIRST_LISTENER + i] = (struct pollfd){ listen_on_loopback(&port), POLLIN, 0 };
		json_set_int(ports, names[i], port);
	}
	json_set(line, "ports", ports);
	vault_guest_env(vault, &variables);
	json_set_list(line, "env", &variables);
	print(line);
	while (poll(watched, FIRST_LISTENER + count, -1) >= 0 && !watched[SIGNALS].revents) {
		for (size_t i = 0; i < count; i++)
			for (int fd;
			     (fd = accept4(watched[FIRST_LISTENER + i].fd, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
				proxy_accept(proxy, fd, places[i].host, places[i].port);
		if (watched[INPUT].revents && !read_commands(proxy, &input))
			watched[INPUT].fd = -1;
	}
}

static void write_authority(const char *path)
{
	AUTO_BUF struct buf pem = { 0 };
	struct err e;

	check(authority_certificate(&pem, &e) >= 0 &&
		      file_replace(AT_FDCWD, path, pem.data, pem.len, 0644, &e) >= 0,
	      e.msg);
}

static void parse_options(int argc, char **argv, struct settings *settings, struct proxy_options *options)
{
	static const struct option known[] = {
		{ "allow", required_argument, NULL, 'a' },
		{ "deny", required_argument, NULL, 'd' },
		{ "route", required_argument, NULL, 'r' },
		{ "secret", required_argument, NULL, 's' },
		{ "ca-file", required_argument, NULL, 'c' },
		{ "authority", required_argument, NULL, 'o' },
		{ "ask", required_argument, NULL, 'k' },
		{ "quiet", no_argument, NULL, 'q' },
		{ 0 },
	};
	uint64_t ms = 0;

	for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
		check(option != '?', "see the top of tests/support/proxy_driver.c");
		if (option == 'c')
			options->ca_file = optarg;
		else if (option == 'o')
			write_authority(optarg);
		else if (option == 'k')
			check(parse_count(optarg, INT32_MAX, &ms), "--ask takes milliseconds");
		else if (option == 'q')
			options->event = NULL;
		else if (option == 'a' || option == 'd')
			strv_add(option == 'a' ? &settings->allow : &settings->deny, optarg);
		else
			strv_add(option == 'r' ? &settings->routes : &settings->secrets, optarg);
	}
	options->ask_ms = (int64_t)ms;
}

int main(int argc, char **argv)
{
	AUTO_STRV struct strv env = { 0 };
	struct proxy_options options = { .env = &env, .event = on_event, .asking = on_asking };
	AUTO_FREE char *cwd = getcwd(NULL, 0);
	struct settings settings = { 0 };
	struct proxy *proxy;
	sigset_t ending;
	struct err e;

	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGINT);
	sigprocmask(SIG_BLOCK, &ending, NULL);
	strv_add_all(&env, (const char *const *)environ);
	parse_options(argc, argv, &settings, &options);
	check((options.policy = policy_new(&settings, &env, NULL, &e)), e.msg);
	check((options.vault = vault_new(&settings.secrets, &env, cwd, &e)), e.msg);
	proxy = proxy_new(&options);
	serve(proxy, options.vault, argv + optind, (size_t)(argc - optind),
	      signalfd(-1, &ending, SFD_CLOEXEC));
	proxy_free(proxy);
	vault_free(options.vault);
	settings_free(&settings);
	return 0;
}
