#include "image/debian.h"

#include <pthread.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/digest.h"
#include "image/kit.h"

/* Raise this when a change to the code, rather than to the lists or the script, alters the image. */
enum { RECIPE_REVISION = 1 };
enum { PACKAGES_MAX = 1000, STATUS_MAX = 64 << 20 };

/* mawk settles which awk the essential packages get. */
static const char *const essential_requests[] = { "?essential", "mawk", NULL };
static const char *const default_packages[] = {
	"apt",     "ca-certificates", "curl",  "g++",     "gcc",    "git",  "less",   "libc6-dev", "make",
	"netbase", "passwd",          "patch", "pkgconf", "procps", "sudo", "tzdata", "xz-utils",  NULL,
};

const char *const *debian_default_packages(void)
{
	return default_packages;
}

char *debian_mirror(const struct debian_source *source, struct err *e)
{
	AUTO_MIRRORS struct mirrors m = { 0 };

	return mirrors_choose(source->mirror, &m, e) < 0 ? NULL : TAKE(m.uri[POCKET_RELEASE]);
}

struct job {
	const char *kit_tar, *seed_tar, *status;
	const struct strv *packages;
};

static int make_seed(struct apt *apt, void *ctx, struct err *e)
{
	AUTO_FREE char *sources = mirrors_for_guest(&apt->mirrors);
	AUTO_PLAN struct apt_plan first = { 0 };
	AUTO_PLAN struct apt_plan plan = { 0 };
	AUTO_STRV struct strv essential = { 0 };
	AUTO_STRV struct strv requests = { 0 };
	const struct job *job = ctx;

	if (apt_simulate(apt, NULL, essential_requests, &first, e) < 0)
		return e->code;
	for (size_t i = 0; i < first.n; i++)
		if (first.v[i].action == APT_UNPACK)
			strv_add(&essential, first.v[i].name);
	strv_add_all(&requests, strv_items(&essential));
	strv_add_all(&requests, default_packages);
	if (apt_simulate(apt, NULL, strv_items(&requests), &plan, e) < 0 ||
	    apt_download(apt, &plan, "Downloading Debian", e) < 0)
		return e->code;
	return kit_write(apt, &(struct kit){ &plan, job->kit_tar, &essential, job->seed_tar, sources }, e);
}

int debian_seed(const struct debian_source *source, const char *seed_tar, const char *kit_tar, struct err *e)
{
	return apt_session(source, make_seed, &(struct job){ .kit_tar = kit_tar, .seed_tar = seed_tar }, e);
}

static int make_kit(struct apt *apt, void *ctx, struct err *e)
{
	AUTO_PLAN struct apt_plan plan = { 0 };
	const struct job *job = ctx;

	if (apt_simulate(apt, job->status, strv_items(job->packages), &plan, e) < 0 ||
	    apt_download(apt, &plan, "Downloading packages", e) < 0)
		return e->code;
	return kit_write(apt, &(struct kit){ .plan = &plan, .path = job->kit_tar }, e);
}

static int check_requests(const struct strv *packages, struct err *e)
{
	if (packages->n > PACKAGES_MAX)
		return err_msg(e, -E2BIG, "the setting `packages` is over the limit of %d names",
			       PACKAGES_MAX);
	for (size_t i = 0; i < packages->n; i++)
		if (!apt_request_valid(packages->v[i]))
			return err_msg(e, -EINVAL,
				       "'%.120s' in the setting `packages` is not a Debian package's name; "
				       "write one "
				       "NAME or NAME=VERSION for each, with the name in lower case",
				       packages->v[i]);
	return 0;
}

/* Packages of one release would half upgrade a system of another. */
static int check_release(const char *status, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	const char *at;

	buf_putc(&text, '\n');
	if (file_read(AT_FDCWD, status, STATUS_MAX, &text, e) < 0)
		return e->code;
	at = strstr(text.data, "\nPackage: base-files\n");
	at = at ? strstr(at, "\nVersion: ") : NULL;
	at = at ? text_after(at, "\nVersion: " DEBIAN_RELEASE) : NULL;
	if (!at || !strchr(".+\n", *at))
		return err_msg(e, -ENOTSUP,
			       "the setting `packages` needs an image of Debian " DEBIAN_RELEASE
			       "; install them in `setup` instead");
	return 0;
}

int debian_kit(const struct debian_source *source, const char *status, const struct strv *packages,
	       const char *kit_tar, struct err *e)
{
	AUTO_FREE char *full = NULL;

	if (check_requests(packages, e) < 0 || check_release(status, e) < 0)
		return e->code;
	full = realpath(status, NULL);
	if (!full)
		return err_set(e, -errno, "find %s", status);
	return apt_session(source, make_kit,
			   &(struct job){ .kit_tar = kit_tar, .status = full, .packages = packages }, e);
}

static struct digest_text recipe_version;

static void hash_recipe(void)
{
	struct digest d;

	digest_start(&d);
	digest_number(&d, RECIPE_REVISION);
	digest_text(&d, DEBIAN_SUITE);
	digest_text(&d, kit_script());
	for (size_t i = 0; i < COUNT(essential_requests); i++)
		digest_text(&d, essential_requests[i]);
	for (size_t i = 0; i < COUNT(default_packages); i++)
		digest_text(&d, default_packages[i]);
	recipe_version = digest_end(&d);
}

const char *debian_recipe_version(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, hash_recipe);
	return recipe_version.hex;
}
