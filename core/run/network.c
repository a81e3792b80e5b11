#include "run/network.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "recipe/recipe.h"
#include "run/agent.h"
#include "run/anchors.h"
#include "run/notifier.h"
#include "run/publish.h"

enum { DENIALS_LISTED = 8 };

struct denial {
	char *what, *fix;
	uint64_t count;
};

struct network {
	struct peer *peer;
	const struct run_request *request;
	struct run_request bare; /* borrowed parts of one, before a run */
	const char *during; /* then, what for */
	struct vault *vault;
	struct proxy *proxy;
	struct publisher *publisher;
	struct link *link;
	struct strv env;
	struct models *models; /* or NULL, before a run */
	pthread_mutex_t lock; /* for the denials, and for `proxy` against network_release_turn() */
	struct denial denials[DENIALS_LISTED];
	size_t denial_count;
	uint64_t unlisted;
};

static void count_denial(struct network *n, const struct net_event *event)
{
	AUTO_FREE char *what = event->fix ? xformat("%.253s:%u", event->host, event->port)
					  : xformat("%.253s:%u: %.300s", event->host, event->port,
						    event->reason ? event->reason : "denied");
	size_t i = 0;

	pthread_mutex_lock(&n->lock);
	while (i < n->denial_count && !text_is(n->denials[i].what, what))
		i++;
	if (i == n->denial_count && i < DENIALS_LISTED)
		n->denials[n->denial_count++] =
			(struct denial){ TAKE(what), event->fix ? xstrdup(event->fix) : NULL, 0 };
	if (i < DENIALS_LISTED)
		n->denials[i].count++;
	else
		n->unlisted++;
	pthread_mutex_unlock(&n->lock);
}

static void record(const struct network *n, const struct net_event *event, const char *direction)
{
	struct json_object *json = json_object_new_object();

	json_set_text(json, "direction", direction);
	json_set_text(json, "host", event->host);
	json_set_int(json, "port", event->port);
	json_set_text(json, "method", event->method);
	json_set_text(json, "path", event->path);
	json_set_text(json, "rule", event->rule);
	json_set_text(json, "verdict", event->allowed ? "allow" : "deny");
	json_set_text(json, "reason", event->reason);
	json_set_text(json, "fix", event->fix);
	json_set_text(json, "secret", event->secrets);
	json_set(json, "status", event->status ? json_object_new_int(event->status) : NULL);
	json_set_int(json, "sent", (int64_t)event->sent);
	json_set_int(json, "received", (int64_t)event->received);
	json_set(json, "duration",
		 json_seconds(event->ended > event->started ? event->ended - event->started : 0));
	if (n->during)
		json_set_text(json, "during", n->during);
	peer_record(n->peer, EVENT_NET, json);
}

static void on_outbound(void *ctx, const struct net_event *event)
{
	record(ctx, event, "out");
	if (!event->allowed)
		count_denial(ctx, event);
}

static void on_inbound(void *ctx, const struct net_event *event)
{
	record(ctx, event, "in");
}

static void on_model(void *ctx, enum event_kind kind, struct json_object *fields, const void *data,
		     size_t len)
{
	struct network *n = ctx;
	struct buf copy = { 0 };

	notifier_watch(n->peer->notifier, kind, fields);
	if (!len || !n->peer->recorder) {
		peer_record(n->peer, kind, fields);
		return;
	}
	buf_add(&copy, data, len);
	recorder_attach(n->peer->recorder, kind, SOURCE_HOST, fields, &copy);
}

static void on_asking(void *ctx, const char *host, uint16_t port)
{
	struct network *n = ctx;
	AUTO_FREE char *where = xformat(strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, port);
	AUTO_FREE char *text = xformat(
		"%s waits %s for your answer: wks net allow %s [--once | --always], or wks net deny %s",
		where, text_duration(n->request->ask_ms).s, where, where);

	peer_alert(n->peer, text);
	notifier_asking(n->peer->notifier, where);
}

static void on_connect(void *ctx, int fd, const char *host, uint16_t port)
{
	proxy_accept(((struct network *)ctx)->proxy, fd, host, port);
}

static void warn_of_idle_secrets(const struct network *n)
{
	AUTO_STRV struct strv hosts = { 0 };

	vault_hosts(n->vault, &hosts);
	for (size_t i = 0; !n->request->ask_ms && i < hosts.n; i++) {
		AUTO_FREE char *host = xstrdup(hosts.v[i]), *text = NULL;
		char *colon = strrchr(host, ':');
		uint64_t port = 0;

		if (strpbrk(host, "*["))
			continue;
		if (colon && parse_count(colon + 1, UINT16_MAX, &port))
			*colon = '\0';
		if (!proxy_decide(n->proxy,
				  &(struct target){ .host = host, .port = port ? (uint16_t)port : 443 })
			     .unruled ||
		    (!port && !proxy_decide(n->proxy, &(struct target){ .host = host, .port = 80 }).unruled))
			continue;
		text = xformat("a secret is bound to %s, which no rule allows; add --allow %s", hosts.v[i],
			       hosts.v[i]);
		progress_note(&n->peer->progress, text);
	}
}

static bool is_published(const struct strv *ports, uint16_t inside)
{
	struct published port;

	for (size_t i = 0; i < ports->n; i++)
		if (published_parse(ports->v[i], &port) && port.inside == inside)
			return true;
	return false;
}

/* Nobody chose a recipe's ports for this run, so one that is taken, as by another run, moves to a free one.
 */
static struct publisher *bind_ports(const struct run_request *r, struct err *e)
{
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_STRV struct strv ports = { 0 };
	struct publisher *publisher;
	struct published port;
	size_t given;

	if (recipe_from_json(r->recipe, &recipe, e) < 0)
		return NULL;
	strv_add_all(&ports, strv_items(&r->publish));
	given = ports.n;
	for (size_t i = 0; i < recipe.ports.n && ports.n < PUBLISHED_MAX; i++)
		if (!strchr(recipe.ports.v[i], ':') && published_parse(recipe.ports.v[i], &port) &&
		    !is_published(&ports, port.inside)) {
			AUTO_STRV struct strv one = { 0 };

			strv_add(&one, recipe.ports.v[i]);
			publisher = publisher_new(&one, &r->publish_from, e);
			strv_addf(&ports, "%u:%u", publisher ? port.inside : 0U, port.inside);
			publisher_free(publisher);
		}
	publisher = publisher_new(&ports, &r->publish_from, e);
	if (publisher || ports.n == given)
		return publisher;
	for (size_t i = given; i < ports.n; i++) {
		AUTO_FREE char *taken = ports.v[i];

		ports.v[i] = xformat("0%s", strchr(taken, ':'));
	}
	return publisher_new(&ports, &r->publish_from, e);
}

static struct network *set_up(struct network *n, bool open, struct err *e)
{
	const struct run_request *request = n->request;
	const struct settings *settings = &request->settings;
	AUTO_STRV struct strv agents = { 0 };
	struct policy *policy = NULL;

	pthread_mutex_init(&n->lock, NULL);
	n->vault = vault_new(&settings->secrets, &request->user_env, request->root, e);
	n->publisher = n->vault ? bind_ports(request, e) : NULL;
	policy = n->publisher ? policy_new(settings, &request->user_env, request->root, e) : NULL;
	if (policy && agent_admit(request, policy, n->vault, &agents, e) < 0)
		policy_free(TAKE(policy));
	if (!policy) {
		network_free(n);
		return NULL;
	}
	if (text_is(n->during, "set-up") && agent_is_installed_by(settings))
		policy_add(policy, VERDICT_ALLOW, "@npm", &(struct err){ 0 });
	if (open) {
		/* The user's mirror may have a private address. A host without apt may have none. */
		policy_add(policy, VERDICT_ALLOW, "@apt", &(struct err){ 0 });
		policy_open(policy);
	}
	policy_guest_env(policy, &n->env);
	strv_merge_env(&n->env, &agents);
	vault_guest_env(n->vault, &n->env);
	if (!n->during)
		n->models = models_new(&(struct model_options){ .record = on_model, .ctx = n }, n->vault);
	/* It has the same variables, and no rule. Its model requests are answered whatever the policy says.
	 */
	if (request->rerun) {
		policy_free(policy);
		policy = policy_new(&(struct settings){ 0 }, &request->user_env, NULL, e);
	}
	n->proxy = proxy_new(&(struct proxy_options){
		.policy = policy,
		.vault = n->vault,
		.ca_file = settings->ca_file,
		.env = &request->user_env,
		.ask_ms = request->ask_ms,
		.observer = n->models ? models_observer(n->models) : NULL,
		.event = on_outbound,
		.asking = on_asking,
		.ctx = n,
	});
	warn_of_idle_secrets(n);
	return n;
}

struct network *network_new(struct peer *peer, const struct run_request *request, struct err *e)
{
	struct network *n = xalloc(sizeof(*n));

	*n = (struct network){ .peer = peer, .request = request };
	return set_up(n, false, e);
}

struct network *network_before_run(struct peer *peer, const struct run_request *request, const char *during,
				   bool open, struct err *e)
{
	struct network *n = xalloc(sizeof(*n));

	*n = (struct network){
		.peer = peer,
		.request = &n->bare,
		.bare = { .root = request->root,
			  .settings = request->settings,
			  .user_env = request->user_env,
			  /* A template is shared with other runs, so it is made as for them. */
			  .rerun = text_is(during, "start") ? request->rerun : NULL },
		.during = during,
	};
	n->bare.settings.secrets = (struct strv){ 0 };
	return set_up(n, open, e);
}

void network_finish(struct network *n)
{
	AUTO_STRV struct strv denied = { 0 };

	if (!n)
		return;
	network_detach(n);
	network_summary(n, &denied);
	for (size_t i = 0; i < denied.n; i++)
		progress_note(&n->peer->progress, denied.v[i]);
	network_free(n);
}

void network_clean_dotenv(struct network *n, const char *path, struct buf *text)
{
	vault_clean_dotenv(n->vault, path, text, &n->peer->progress);
}

int network_attach(struct network *n, struct sandbox *sb, struct files *guest, struct strv *env,
		   struct err *e)
{
	const struct run_request *r = n->request;

	if (anchors_install(sb, guest, &r->settings, &r->user_env, env, e) < 0)
		return err_wrap(e, "cannot give the sandbox the proxy's certificate");
	strv_merge_env(env, &n->env);
	n->link = sb->link;
	link_on_connect(n->link, on_connect, n);
	return publisher_start(n->publisher, n->link, on_inbound, n, &n->peer->progress, e);
}

void network_detach(struct network *n)
{
	struct proxy *proxy;

	if (!n)
		return;
	if (n->link)
		link_on_connect(TAKE(n->link), NULL, NULL);
	publisher_free(TAKE(n->publisher));
	pthread_mutex_lock(&n->lock);
	proxy = TAKE(n->proxy);
	pthread_mutex_unlock(&n->lock);
	proxy_free(proxy);
}

void network_free(struct network *n)
{
	if (!n)
		return;
	network_detach(n);
	models_free(n->models);
	if (n->vault)
		vault_free(n->vault);
	for (size_t i = 0; i < n->denial_count; i++) {
		free(n->denials[i].what);
		free(n->denials[i].fix);
	}
	strv_free(&n->env);
	free(n);
}

/* What the user did belongs in the trace beside what the sandbox did. */
static void record_order(const struct network *n, const char *action, const char *rule)
{
	struct json_object *json = json_object_new_object();
	AUTO_FREE char *text = xformat("wks net %s%s%s", action, rule ? " " : "", rule ? rule : "");

	json_set_text(json, "event", "note");
	json_set_text(json, "text", text);
	peer_record(n->peer, EVENT_RUN, json);
}

void network_watch_models(struct network *n, const struct model_options *options)
{
	if (n->models)
		models_watch(n->models, options);
}

void network_release_turn(struct network *n, unsigned turn)
{
	if (!n->models)
		return;
	models_release(n->models, turn);
	pthread_mutex_lock(&n->lock);
	if (n->proxy)
		proxy_wake(n->proxy);
	pthread_mutex_unlock(&n->lock);
}

size_t network_block(struct network *n, bool blocked)
{
	return proxy_block(n->proxy, blocked) + publisher_block(n->publisher, blocked);
}

void network_waiting(struct network *n, struct strv *out)
{
	if (n->proxy)
		proxy_waiting(n->proxy, out);
}

int network_obey(struct network *n, struct json_object *request, struct json_object *answer, struct err *e)
{
	const char *action = json_get_text(request, "action"), *rule = json_get_text(request, "rule");
	const enum verdict verdict = text_is(action, "allow") ? VERDICT_ALLOW : VERDICT_DENY;
	AUTO_STRV struct strv waiting = { 0 };
	int count = 0;

	if (!n->proxy)
		return err_msg(e, -ESRCH, "its command has ended");
	if (text_is(action, "waiting")) {
		proxy_waiting(n->proxy, &waiting);
		json_set_list(answer, "waiting", &waiting);
		return 0;
	}
	if (text_is(action, "block") || text_is(action, "unblock")) {
		count = (int)network_block(n, text_is(action, "block"));
	} else if (rule && (text_is(action, "allow") || text_is(action, "deny"))) {
		count = json_get_bool(request, "once") ? proxy_answer(n->proxy, verdict, rule, e)
						       : proxy_add_rule(n->proxy, verdict, rule, e);
	} else {
		return err_msg(e, -ENOSYS, "it runs under an older wks, which cannot do that");
	}
	if (count < 0)
		return count;
	record_order(n, action, rule);
	json_set_int(answer, "count", count);
	return 0;
}

void network_summary(struct network *n, struct strv *lines)
{
	pthread_mutex_lock(&n->lock);
	for (size_t i = 0; i < n->denial_count; i++) {
		const struct denial *d = &n->denials[i];
		AUTO_FREE char *times =
			d->count > 1 ? xformat(" (%" PRIu64 " times)", d->count) : xstrdup("");
		AUTO_FREE char *fix = d->fix ? text_command(ARGV("--allow", d->fix)) : NULL;

		strv_addf(lines, "denied %s%s%s%s", d->what, times, fix ? "; to permit it: wks run " : "",
			  fix ? fix : "");
	}
	if (n->unlisted)
		strv_addf(lines, "denied %" PRIu64 " more; see 'wks net log'", n->unlisted);
	pthread_mutex_unlock(&n->lock);
}

struct vault *network_vault(const struct network *n)
{
	return n->vault;
}
