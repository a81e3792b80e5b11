#include "cli/tour_repo.h"

#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"

#define MARK ".git/wks-tour"

/* clang-format off */
#define SAMPLES(X) \
	X(readme, "", "README.md") \
	X(recipe, ".devcontainer/", "devcontainer.json") \
	X(seed, "", "seed.sql") \
	X(task, "", "task.sh") \
	X(test, "", "test.sh") \
	X(total, "", "total.sh")

#define TEXT(name, folder, file) EMBED(tour_##name, "recipes/tour/" file);
#define ROW(name, folder, file) { folder file, tour_##name },
/* clang-format on */

SAMPLES(TEXT)

static const struct sample {
	const char *path, *text;
} samples[] = { SAMPLES(ROW){ 0 } };

static int claim(int dir, const struct git *git, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	int r = dir_list(dir, ".", &names);

	if (r < 0)
		return err_set(e, r, "list %s", git->dir);
	if (names.n)
		return err_msg(e, -ENOTEMPTY, "%s is not empty, and no tour made it; name a new folder",
			       git->dir);
	if (git_check(git, ARGV("init", "-q", "--template=", "-b", "main"), NULL, NULL, e) < 0)
		return e->code;
	r = file_put(dir, MARK, "");
	return r < 0 ? err_set(e, r, "write %s/" MARK, git->dir) : 0;
}

static int add_if_missing(int dir, const struct sample *sample, struct err *e)
{
	AUTO_FREE char *folder = path_parent(sample->path);
	AUTO_FD int fd = -1;
	int r;

	if (dir_make(dir, folder, 0777, e) < 0)
		return e->code;
	fd = open_beneath(dir, sample->path, O_WRONLY | O_CREAT | O_EXCL,
			  text_ends(sample->path, ".sh") ? 0777 : 0666);
	if (fd < 0)
		return fd == -EEXIST ? 0 : err_set(e, fd, "create %s", sample->path);
	r = fd_write_all(fd, sample->text, strlen(sample->text));
	if (r == 0)
		return 0;
	unlinkat(dir, sample->path, 0);
	return err_set(e, r, "write %s", sample->path);
}

/* The user may have no identity in git, sign commits, or ignore such files everywhere. */
static int commit_once(const struct git *git, struct err *e)
{
	AUTO_STRV struct strv add = { 0 };

	if (git_run(git, ARGV("rev-parse", "-q", "--verify", "HEAD"), NULL, NULL, e) == 0)
		return 0;
	STRV_ADD(&add, "add", "--force");
	for (const struct sample *sample = samples; sample->path; sample++)
		strv_add(&add, sample->path);
	if (git_check(git, strv_items(&add), NULL, NULL, e) < 0)
		return e->code;
	return git_check(git,
			 ARGV("-c", "user.name=wks tour", "-c", "user.email=tour@wks.example", "commit", "-q",
			      "--no-gpg-sign", "-m", "Open the shop"),
			 NULL, NULL, e);
}

int tour_repo_make(const char *path, struct err *e)
{
	const struct git git = { .dir = path };
	AUTO_FD int dir = dir_make(AT_FDCWD, path, 0777, e) < 0 ? -1 : dir_open(AT_FDCWD, path, e);

	if (dir < 0 || (!file_exists(dir, MARK) && claim(dir, &git, e) < 0))
		return e->code;
	for (const struct sample *sample = samples; sample->path; sample++)
		if (add_if_missing(dir, sample, e) < 0)
			return err_wrap(e, "in %s", path);
	return commit_once(&git, e);
}
