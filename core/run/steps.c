#include "run/steps.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "sandbox/task.h"

enum { HEALTH_MS = 60000, HEALTH_PAUSE_US = 250000, PATIENCE_MS = 3000, LINE_SHOWN = 60 };

struct errand {
	const struct stepper *stepper;
	const char *const *argv;
	const char *label, *user;
	bool may_stay; /* it may be a server, so it is waited for only briefly */
	pthread_t thread;
	bool threaded;
	int result;
	struct err error;
};

void steps_env(const struct stepper *s, struct strv *out)
{
	STRV_ADD(out, "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive");
	strv_merge_env(out, &s->site->session.env);
	strv_merge_env(out, s->env);
}

static int show_last_line(void *ctx, const char *data, size_t len, struct err *e)
{
	const struct errand *errand = ctx;
	AUTO_FREE char *text = NULL;
	size_t start;

	(void)e;
	while (len && strchr("\r\n", data[len - 1]))
		len--;
	for (start = len; start && !strchr("\r\n", data[start - 1]); start--)
		;
	text = xformat("%.40s: %.*s", errand->label, (int)min_size(len - start, LINE_SHOWN), data + start);
	progress_step(errand->stepper->plan->progress, text, 0, 0);
	return 0;
}

static int run_errand(struct errand *errand, struct err *e)
{
	const struct stepper *s = errand->stepper;
	AUTO_STRV struct strv env = { 0 }, argv = { 0 };
	int r;

	steps_env(s, &env);
	if (errand->may_stay)
		STRV_ADD(&argv, "/bin/sh", "-c", "exec \"$@\" >>\"/tmp/wks-$0.log\" 2>&1", errand->label);
	strv_add_all(&argv, errand->argv);
	progress_step(s->plan->progress, errand->label, 0, 0);
	r = task_run(s->site->sandbox,
		     &(struct task){ .argv = strv_items(&argv),
				     .env = strv_items(&env),
				     .user = errand->user ? errand->user : s->plan->spec.user,
				     .cwd = s->site->session.folder,
				     .input = -1,
				     .merged = true,
				     .limit_ms = errand->may_stay ? PATIENCE_MS : 0,
				     .stays = errand->may_stay,
				     .output = show_last_line,
				     .ctx = errand },
		     e);
	if (r == -EIO && errand->may_stay) {
		AUTO_FREE char *text = xformat("%s failed; see /tmp/wks-%s.log in the sandbox", errand->label,
					       errand->label);

		progress_note(s->plan->progress, text);
	}
	return errand->may_stay ? link_check(s->site->sandbox->link, e) : r;
}

int steps_run_line(const struct stepper *s, const char *line, struct err *e)
{
	return run_errand(&(struct errand){ .stepper = s, .argv = ARGV("sh", "-ec", line), .label = line },
			  e);
}

int steps_run_setup(const struct stepper *s, struct err *e)
{
	const struct strv *lines = &s->plan->settings->setup;

	for (size_t i = 0; i < lines->n; i++)
		if (steps_run_line(s, lines->v[i], e) < 0)
			return err_wrap(e, "set-up step %zu of %zu failed", i + 1, lines->n);
	return 0;
}

int steps_await_health(const struct stepper *s, struct err *e)
{
	const struct strv *lines = &s->plan->settings->health;

	for (size_t i = 0; i < lines->n; i++) {
		const int64_t deadline = clock_ms() + HEALTH_MS;

		for (; steps_run_line(s, lines->v[i], e) < 0; usleep(HEALTH_PAUSE_US))
			if (!clock_left(deadline) || link_check(s->site->sandbox->link, e) < 0)
				return err_wrap(e, "health check %zu did not pass within %s", i + 1,
						text_duration(HEALTH_MS).s);
	}
	return 0;
}

static void *run_alongside(void *ctx)
{
	struct errand *errand = ctx;

	errand->result = run_errand(errand, &errand->error);
	return NULL;
}

static int run_step(const struct stepper *s, enum stage stage, const struct step *step, struct err *e)
{
	const size_t count = step->names.n;
	AUTO_FREE struct errand *all = xalloc((count + 1) * sizeof(*all));
	int r = 0;

	for (size_t i = 0; i < count; i++) {
		all[i].stepper = s;
		all[i].argv = strv_items(&step->argv[i]);
		all[i].may_stay = stage == STAGE_POST_ATTACH;
		all[i].label = *step->names.v[i] && !all[i].may_stay ? step->names.v[i] : stage_names[stage];
		all[i].threaded =
			i + 1 < count && pthread_create(&all[i].thread, NULL, run_alongside, &all[i]) == 0;
		if (!all[i].threaded)
			run_alongside(&all[i]);
	}
	for (size_t i = 0; i < count; i++) {
		if (all[i].threaded)
			pthread_join(all[i].thread, NULL);
		if (r < 0 || all[i].result == 0)
			continue;
		*e = all[i].error;
		r = *step->names.v[i] ? err_wrap(e, "'%s' of %s failed", step->names.v[i], step->origin)
				      : err_wrap(e, "%s failed", step->origin);
	}
	return r;
}

int steps_run_stage(const struct stepper *s, enum stage stage, struct err *e)
{
	const struct steps *steps = &s->plan->recipe.steps[stage];

	for (size_t i = 0; i < steps->n; i++)
		if (run_step(s, stage, &steps->v[i], e) < 0)
			return e->code;
	return 0;
}

int steps_run_entrypoints(const struct stepper *s, struct err *e)
{
	const struct recipe *recipe = &s->plan->recipe;
	const char *user = recipe->container_user ? recipe->container_user : s->plan->baked.user;

	for (size_t i = 0; i < recipe->entrypoints.n; i++)
		if (run_errand(&(struct errand){ .stepper = s,
						 .argv = ARGV("/bin/sh", "-c", recipe->entrypoints.v[i]),
						 .label = "entrypoint",
						 .user = user,
						 .may_stay = true },
			       e) < 0)
			return e->code;
	return 0;
}
