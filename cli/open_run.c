/* open_run.c: from a RUN on the command line to its record. */
#include "cli/cli.h"
#include "repo/repo.h"

char *current_repo(void)
{
	struct repo repo = { 0 };
	struct err ignored;
	char *root;

	if (repo_find(".", &repo, &ignored) < 0)
		return NULL;
	root = xstrdup(repo.root);
	repo_free(&repo);
	return root;
}

int open_run(const char *word, struct store **store, struct run *run, struct err *e)
{
	AUTO_FREE char *repo = current_repo();
	AUTO_STORE struct store *s = store_open(e);

	*store = NULL;
	*run = (struct run){ 0 };
	if (!s || store_find(s, word, repo, run, e) < 0)
		return e->code;
	*store = TAKE(s);
	return 0;
}
