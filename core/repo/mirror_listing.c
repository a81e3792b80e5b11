/* The lists that every full sync wants from git. None needs another, so they are made side by side. */
#include <pthread.h>

#include "repo/mirror.h"

struct listing {
	const char *top;
	const char *const *args;
	pthread_t thread;
	bool threaded;
	struct buf text;
	struct err why;
	int status;
};

static const char *const *const commands[LISTING_COUNT] = {
	[LISTING_REFS] = ARGV("for-each-ref", "--format=%(objectname) %(refname) %(symref)"),
	[LISTING_INDEX] = ARGV("ls-files", "-z", "--stage", "--debug"),
	[LISTING_UNTRACKED] = ARGV("ls-files", "-z", "--others", "--exclude-standard"),
};

static void *run(void *arg)
{
	struct listing *l = arg;

	l->status = git_check(&(struct git){ .dir = l->top }, l->args, NULL, &l->text, &l->why);
	return NULL;
}

void listing_start(struct clone *c, enum listing_kind kind)
{
	struct listing *l;

	if (c->listings[kind])
		return;
	if (kind == LISTING_INDEX) {
		AUTO_FREE char *path = xformat("%s/index", c->git_dir);
		struct stat st;

		c->index_time = stat(path, &st) == 0 ? signature_of(&st).mtime : 0;
	}
	l = c->listings[kind] = xalloc(sizeof(*l));
	l->top = c->top;
	l->args = commands[kind];
	l->threaded = pthread_create(&l->thread, NULL, run, l) == 0;
	if (!l->threaded)
		run(l);
}

int listing_take(struct clone *c, enum listing_kind kind, struct buf *out, struct err *e)
{
	AUTO_FREE struct listing *l = NULL;

	listing_start(c, kind);
	l = TAKE(c->listings[kind]);
	if (l->threaded)
		pthread_join(l->thread, NULL);
	*out = l->text;
	if (l->status < 0)
		*e = l->why;
	return l->status;
}

void listings_drop(struct clone *c)
{
	for (enum listing_kind kind = 0; kind < LISTING_COUNT; kind++) {
		AUTO_BUF struct buf text = { 0 };
		struct err ignored;

		if (c->listings[kind])
			listing_take(c, kind, &text, &ignored);
	}
}
