#include "tui/network_keys.h"

#include "base/text.h"
#include "config/host.h"
#include "config/settings.h"
#include "tui/board.h"
#include "tui/job.h"
#include "tui/runs.h"

enum { OUTPUT_MAX = 4096 };

/* All that a question named. */
struct order {
	enum answer answer;
	char run[RUN_ID_LEN + 1];
	char *target;
	bool live;
	int result; /* of writing the settings */
	struct err e;
};

static const struct {
	const char *action, *asked, *done;
} verbs[] = {
	[ANSWER_ALLOW] = { "allow", "Allow", "allowed" },
	[ANSWER_DENY] = { "deny", "Deny", "denied" },
};

static struct order *order_new(enum answer answer, const struct run *run, const char *target)
{
	struct order *o = xalloc(sizeof(*o));

	*o = (struct order){ .answer = answer, .target = xstrdup(target), .live = run_is_live(run) };
	memcpy(o->run, run->id, sizeof(o->run));
	return o;
}

static void order_free(struct order *o)
{
	free(o->target);
	free(o);
}

static char *run_title(const struct run *run)
{
	return run->name ? xformat("%s (%s)", run->name, run->id) : xstrdup(run->id);
}

/* A name in its normal form has only letters, digits, '.', '_' and an inner '-'. */
static bool is_one_place(const char *target)
{
	AUTO_FREE char *normal = NULL;
	char host[HOST_MAX + 1];
	uint16_t port;
	struct err e;

	if (host_port_parse(target, host, &port, &e) < 0 || !port)
		return false;
	normal = host_port_text(host, port);
	return text_is(normal, target);
}

static bool is_waiting(struct board *b, const char *run_id, const char *target)
{
	const struct waiting *all;

	for (size_t i = runs_waiting(b, &all); i-- > 0;)
		if (text_is(all[i].run, run_id) && text_is(all[i].target, target))
			return true;
	return false;
}

static void order_done(struct pane *p, struct wks_result *result, void *ctx)
{
	(void)ctx;
	if (!p)
		return;
	board_say(p->board, result->status ? STYLE_RED : STYLE_GREEN, "%s", result->said);
	runs_poll(p->board);
	board_stir(p->board, STIR_STORE);
}

/* The list's pane stays open whatever is selected meanwhile. */
static void send_order(struct board *b, const char *const *words)
{
	job_wks(board_pane(b, &view_runs), "/", words, OUTPUT_MAX, order_done, NULL);
}

/* Without a live run to name, `wks net` would give the rule to other runs too. */
static void save_rule(void *ctx)
{
	struct order *o = ctx;

	o->result = settings_append(verbs[o->answer].action, o->target, &o->e);
}

static void rule_saved(struct pane *p, void *ctx)
{
	struct order *o = ctx;

	if (p && o->result < 0)
		board_say(p->board, STYLE_RED, "%s", o->e.msg);
	else if (p)
		board_say(p->board, STYLE_GREEN, "%s %s in your settings, for later runs",
			  verbs[o->answer].done, o->target);
	order_free(o);
}

static void host_answered(struct board *b, int key, void *ctx)
{
	struct order *o = ctx;
	const char *reach = key == 'o' ? "--once" : key == 'A' ? "--always" : NULL;

	if (key && !o->live) {
		job_start(board_pane(b, &view_runs), save_rule, rule_saved, o);
		return;
	}
	if (key)
		send_order(b, ARGV("net", verbs[o->answer].action, o->target, "--run", o->run, reach));
	order_free(o);
}

void network_ask(struct board *b, enum answer answer, const char *run_id, const char *target,
		 const char *denied_by)
{
	/* A key that is held down must not choose the widest. */
	static const struct choice choices[] = {
		{ 'o', "once" }, { 'r', "this run" }, { 'A', "always" }, { 0 }
	};
	AUTO_RUN struct run run = { 0 };
	AUTO_BUF struct buf question = { 0 };
	AUTO_FREE char *title = NULL;
	size_t first;
	struct err e;

	if (!is_one_place(target)) {
		board_say(b, STYLE_RED, "no rule can name '%.40s': it is not a host name", target);
		return;
	}
	if (store_find(board_store(b), run_id, NULL, &run, &e) < 0) {
		board_say(b, STYLE_RED, "%s", e.msg);
		return;
	}
	title = run_title(&run);
	first = !run_is_live(&run) ? 2 : is_waiting(b, run.id, target) ? 0 : 1;
	if (run_is_live(&run))
		buf_printf(&question, "%s %s for run %s?", verbs[answer].asked, target, title);
	else
		buf_printf(&question, "%s %s for later runs? Run %s is not live.", verbs[answer].asked,
			   target, title);
	if (denied_by && answer == ANSWER_ALLOW)
		buf_printf(&question, " The deny rule '%s' will still win.", denied_by);
	board_ask(b, buf_str(&question), choices + first, host_answered, order_new(answer, &run, target));
}

static const struct waiting *oldest_waiting(struct board *b)
{
	const struct run *selected = runs_selected(b);
	const struct waiting *all;
	const size_t count = runs_waiting(b, &all);

	for (size_t i = 0; selected && i < count; i++)
		if (text_is(all[i].run, selected->id))
			return &all[i];
	return count ? all : NULL;
}

static void answer_oldest(struct board *b, enum answer answer)
{
	const struct waiting *w = oldest_waiting(b);

	if (w)
		network_ask(b, answer, w->run, w->target, NULL);
}

static void allow_oldest(struct pane *p)
{
	answer_oldest(p->board, ANSWER_ALLOW);
}

static void deny_oldest(struct pane *p)
{
	answer_oldest(p->board, ANSWER_DENY);
}

static bool any_waits(const struct pane *p)
{
	return oldest_waiting(p->board);
}

static void show_hosts(struct pane *p)
{
	board_show(p->board, &view_network);
	board_say(p->board, STYLE_DIM, "nothing is waiting; choose a host, then a allows it and d denies it");
}

static void block_answered(struct board *b, int key, void *ctx)
{
	struct order *o = ctx;

	if (key == 'y')
		send_order(b, ARGV("net", "block", o->run, o->answer == ANSWER_ALLOW ? "--undo" : NULL));
	order_free(o);
}

static void block(struct pane *p)
{
	static const struct choice choices[] = { { 'y', "yes" }, { 'n', "no" }, { 0 } };
	const struct run *run = runs_selected(p->board);
	const bool undo = runs_is_blocked(p->board, run->id);
	AUTO_FREE char *title = run_title(run);
	AUTO_FREE char *question =
		undo ? xformat("Unblock run %s? It will follow its rules again.", title)
		     : xformat("Block run %s? Its connections will be cut, and new ones refused.", title);

	board_ask(p->board, question, choices, block_answered,
		  order_new(undo ? ANSWER_ALLOW : ANSWER_DENY, run, ""));
}

static bool can_block(const struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	return run && run_is_live(run) && !runs_is_blocked(p->board, run->id);
}

static bool can_unblock(const struct pane *p)
{
	const struct run *run = runs_selected(p->board);

	return run && run_is_live(run) && runs_is_blocked(p->board, run->id);
}

const struct binding network_bindings[] = {
	{ { 'a' }, "allow", "allow the oldest waiting request", allow_oldest, any_waits },
	{ { 'd' }, "deny", "deny the oldest waiting request", deny_oldest, any_waits },
	{ { 'a', 'd' }, NULL, "with none waiting: choose a host in Network", show_hosts, NULL },
	{ { 'b' }, "block", "cut the run off from the network", block, can_block },
	{ { 'b' }, "unblock", "let a blocked run follow its rules again", block, can_unblock },
	{ .run = NULL },
};
