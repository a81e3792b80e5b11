/* proxy.c: the proxy's thread, and the orders that other threads give it. */
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "proxy/authority.h"
#include "proxy/conn.h"

struct order {
	void (*run)(struct proxy *p, struct order *o);
	STAILQ_ENTRY(order) link;
	bool awaited, done; /* if nobody waits for it, the thread frees it */

	int fd;
	char host[4 * HOST_MAX];
	uint16_t port;
	enum verdict verdict;
	const char *rule;
	bool blocked;
	const struct target *target;

	struct err *e;
	int result;
	struct strv *list;
	struct decision decision;
};

struct proxy {
	struct engine engine;
	struct strv env;
	char *ca_file;
	struct task task;
	pthread_t thread;
	int bell;
	bool stopping;

	pthread_mutex_t lock; /* for what follows; and for the engine, until the thread has started */
	pthread_cond_t order_done;
	STAILQ_HEAD(, order) orders;
	bool started;
};

struct proxy *proxy_new(const struct proxy_options *options)
{
	struct proxy *p = xalloc(sizeof(*p));

	if (options->env)
		strv_add_all(&p->env, strv_items(options->env));
	p->ca_file = options->ca_file ? xstrdup(options->ca_file) : NULL;
	p->engine.options = *options;
	p->engine.options.env = &p->env;
	p->engine.options.ca_file = p->ca_file;
	p->bell = -1;
	pthread_mutex_init(&p->lock, NULL);
	pthread_cond_init(&p->order_done, NULL);
	STAILQ_INIT(&p->orders);
	return p;
}

static void on_bell(void *ctx, int fd, uint32_t events)
{
	struct proxy *p = ctx;
	eventfd_t count;

	(void)events;
	eventfd_read(fd, &count);
	task_wake(&p->task);
}

static void take_orders(void *ctx)
{
	struct proxy *p = ctx;
	struct order *o;

	pthread_mutex_lock(&p->lock);
	while ((o = STAILQ_FIRST(&p->orders))) {
		STAILQ_REMOVE_HEAD(&p->orders, link);
		pthread_mutex_unlock(&p->lock);
		o->run(p, o);
		pthread_mutex_lock(&p->lock);
		o->done = true;
		if (o->awaited)
			pthread_cond_broadcast(&p->order_done);
		else
			free(o);
	}
	pthread_mutex_unlock(&p->lock);
}

static void *serve(void *ctx)
{
	struct proxy *p = ctx;
	struct engine *engine = &p->engine;

	while (!p->stopping)
		loop_turn(engine->loop);
	if (engine->refresh)
		chore_wait(engine->refresh);
	chore_release(&engine->refresh);
	resolver_clear(&engine->resolver);
	upstream_free(engine->upstream);
	if (engine->authority)
		authority_free(engine->authority);
	return NULL;
}

/* A connection takes up to three descriptors, and the usual soft limit is 1,024. */
static void allow_descriptors(void)
{
	const rlim_t wanted = (rlim_t)CONNECTIONS_MAX * 4;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < wanted) {
		limit.rlim_cur = limit.rlim_max < wanted ? limit.rlim_max : wanted;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

static int start(struct proxy *p, struct err *e)
{
	struct loop *loop = loop_new(e);
	int r;

	if (!loop)
		return e->code;
	allow_descriptors();
	p->engine.loop = loop;
	task_add(loop, &p->task, take_orders, p);
	p->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	r = p->bell < 0 ? -errno : loop_watch(loop, p->bell, EPOLLIN, on_bell, p);
	/* There, a write to a closed socket only fails. */
	if (r == 0)
		r = thread_start(&p->thread, serve, p);
	if (r < 0) {
		fd_drop(&p->bell);
		loop_free(TAKE(p->engine.loop));
		return err_set(e, r, "start the proxy");
	}
	p->started = true;
	return 0;
}

static void post(struct proxy *p, struct order *o)
{
	STAILQ_INSERT_TAIL(&p->orders, o, link);
	eventfd_write(p->bell, 1);
}

static int carry_out(struct proxy *p, struct order *o)
{
	pthread_mutex_lock(&p->lock);
	if (p->started) {
		o->awaited = true;
		post(p, o);
		while (!o->done)
			pthread_cond_wait(&p->order_done, &p->lock);
	} else {
		o->run(p, o);
	}
	pthread_mutex_unlock(&p->lock);
	return o->result;
}

static void do_accept(struct proxy *p, struct order *o)
{
	conn_new(&p->engine, o->fd, o->host, o->port);
}

void proxy_accept(struct proxy *p, int fd, const char *host, uint16_t port)
{
	const struct proxy_options *options = &p->engine.options;
	struct order *o = xalloc(sizeof(*o));
	struct err e;
	int r;

	*o = (struct order){ .run = do_accept, .fd = fd, .port = port };
	memcpy(o->host, host, strnlen(host, sizeof(o->host) - 1));
	pthread_mutex_lock(&p->lock);
	if ((r = p->started ? 0 : start(p, &e)) == 0)
		post(p, o);
	pthread_mutex_unlock(&p->lock);
	if (r == 0)
		return;
	if (options->event) {
		int64_t now = clock_now();

		options->event(options->ctx, &(struct net_event){ .host = o->host,
								  .port = port,
								  .reason = e.msg,
								  .started = now,
								  .ended = now });
	}
	close(fd);
	free(o);
}

static void do_wake(struct proxy *p, struct order *o)
{
	(void)o;
	for (struct conn *c = LIST_FIRST(&p->engine.conns); c; c = LIST_NEXT(c, link))
		if (c->exchange)
			task_wake(&c->task);
}

void proxy_wake(struct proxy *p)
{
	pthread_mutex_lock(&p->lock);
	if (p->started) {
		struct order *o = xalloc(sizeof(*o));

		o->run = do_wake;
		post(p, o);
	}
	pthread_mutex_unlock(&p->lock);
}

static int cut_all(struct engine *engine, const char *reason)
{
	int count = 0;

	for (; !LIST_EMPTY(&engine->conns); count++)
		conn_cut(LIST_FIRST(&engine->conns), reason);
	return count;
}

static void do_stop(struct proxy *p, struct order *o)
{
	(void)o;
	cut_all(&p->engine, "the run ended");
	p->stopping = true;
}

void proxy_free(struct proxy *p)
{
	if (!p)
		return;
	carry_out(p, &(struct order){ .run = do_stop });
	if (p->started)
		pthread_join(p->thread, NULL);
	loop_free(p->engine.loop);
	fd_drop(&p->bell);
	policy_free(p->engine.options.policy);
	policy_free(p->engine.model_hosts);
	pthread_cond_destroy(&p->order_done);
	pthread_mutex_destroy(&p->lock);
	strv_free(&p->env);
	free(p->ca_file);
	free(p);
}

static void do_add_rule(struct proxy *p, struct order *o)
{
	if ((o->result = policy_add(p->engine.options.policy, o->verdict, o->rule, o->e)) < 0)
		return;
	for (struct conn *c = LIST_FIRST(&p->engine.conns), *next; c; c = next) {
		next = LIST_NEXT(c, link);
		conn_review(c);
	}
}

int proxy_add_rule(struct proxy *p, enum verdict verdict, const char *rule, struct err *e)
{
	return carry_out(p, &(struct order){ .run = do_add_rule, .verdict = verdict, .rule = rule, .e = e });
}

static struct policy *policy_of_rule(const struct proxy *p, const char *rule, struct err *e)
{
	struct policy *policy = policy_new(&(struct settings){ 0 }, &p->env, NULL, e);

	if (policy && policy_add(policy, VERDICT_ALLOW, rule, e) < 0)
		policy_free(TAKE(policy));
	return policy;
}

static void do_answer(struct proxy *p, struct order *o)
{
	struct policy *covered = policy_of_rule(p, o->rule, o->e);

	if (!covered) {
		o->result = o->e->code;
		return;
	}
	for (struct conn *c = LIST_FIRST(&p->engine.conns); c; c = LIST_NEXT(c, link)) {
		struct target target = conn_target(c);

		if (c->phase != PHASE_ASKING || policy_decide(covered, &target).verdict == VERDICT_DENY)
			continue;
		conn_answer(c, o->verdict == VERDICT_DENY ? NULL : policy_of_rule(p, o->rule, o->e));
		o->result++;
	}
	policy_free(covered);
}

int proxy_answer(struct proxy *p, enum verdict verdict, const char *rule, struct err *e)
{
	return carry_out(p, &(struct order){ .run = do_answer, .verdict = verdict, .rule = rule, .e = e });
}

static void do_waiting(struct proxy *p, struct order *o)
{
	for (const struct conn *c = LIST_FIRST(&p->engine.conns); c; c = LIST_NEXT(c, link))
		if (c->phase == PHASE_ASKING)
			strv_own(o->list, host_port_text(c->host, c->port));
	strv_sort(o->list);
}

void proxy_waiting(struct proxy *p, struct strv *out)
{
	carry_out(p, &(struct order){ .run = do_waiting, .list = out });
}

static void do_block(struct proxy *p, struct order *o)
{
	p->engine.blocked = o->blocked;
	if (!o->blocked)
		return;
	o->result = cut_all(&p->engine, "this run's network is blocked");
	upstream_free(TAKE(p->engine.upstream)); /* with the connections that it keeps for reuse */
}

size_t proxy_block(struct proxy *p, bool blocked)
{
	return (size_t)carry_out(p, &(struct order){ .run = do_block, .blocked = blocked });
}

static void do_decide(struct proxy *p, struct order *o)
{
	o->decision = policy_decide(p->engine.options.policy, o->target);
}

struct decision proxy_decide(struct proxy *p, const struct target *target)
{
	struct order o = { .run = do_decide, .target = target };

	carry_out(p, &o);
	return o.decision;
}
