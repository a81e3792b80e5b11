/* The default image, and packages in any other. */
#include <errno.h>

#include "base/proc.h"
#include "base/text.h"
#include "config/apt_host.h"
#include "recipe/workshop.h"

#define DEFAULT_IMAGE "debian:" DEBIAN_RELEASE

enum manager { APT, APK, DNF, MANAGERS };
enum { PACKAGES_MAX = 1000, PACKAGE_NAME_MAX = 200 };

struct wanted {
	const char *job; /* of workshop.sh */
	struct strv names[MANAGERS];
};

static void wanted_drop(void *own)
{
	struct wanted *wanted = own;

	for (size_t i = 0; i < MANAGERS; i++)
		strv_free(&wanted->names[i]);
	free(wanted);
}

static int make_with_host_apt(const struct bake_step *step, struct image_work *work, struct err *e)
{
	const struct bakery *b = step->b;
	const struct wanted *wanted = step->own;
	struct sandbox_spec spec;

	if (b->builder(b->ctx, false, &spec, e) < 0 ||
	    image_default_make(&spec, &b->debian, &wanted->names[APT], work, e) < 0)
		return err_wrap(e, "cannot build the image");
	return 0;
}

bool bake_is_apt_default(const struct bake_step *step)
{
	return step->make == make_with_host_apt;
}

static int store_names(struct workshop *w, const char *file, const struct strv *names, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	if (names->n > PACKAGES_MAX)
		return err_msg(e, -E2BIG, "the setting `packages` is over the limit of %d names",
			       PACKAGES_MAX);
	for (size_t i = 0; i < names->n; i++) {
		const char *name = names->v[i];
		const size_t len = strspn(
			name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._:=~@");

		if (!len || name[len] || len > PACKAGE_NAME_MAX || strchr("-.", *name))
			return err_msg(
				e, -EINVAL,
				"'%.120s' in the setting `packages` is not a package's name; write one NAME "
				"or NAME=VERSION for each",
				name);
		buf_printf(&text, "%s\n", name);
	}
	return workshop_store_text(w, file, buf_str(&text), e);
}

/* With no mirror known, the image's own sources serve. */
static int store_mirror(struct workshop *w, struct err *e)
{
	AUTO_MIRRORS struct mirrors m = { 0 };
	AUTO_FREE char *list = NULL;

	if (mirrors_choose(w->b->debian.mirror, &m, e) < 0)
		return w->b->debian.mirror ? e->code : 0;
	list = mirrors_for_guest(&m);
	return workshop_store_text(w, "mirror", list, e);
}

static int make_with_own_manager(const struct bake_step *step, struct image_work *work, struct err *e)
{
	static const char *const files[MANAGERS] = { "apt", "apk", "dnf" };
	const struct wanted *wanted = step->own;
	const bool is_default = text_is(wanted->job, "default");
	AUTO_WORKSHOP struct workshop w = { 0 };

	if (workshop_open(&w, step->below, false, e) < 0 || files_store_begin(w.files, GUEST_BUILD, e) < 0)
		return e->code;
	progress_note(step->b->oci.progress, is_default ? "building the default image; this is done once"
							: "adding packages to the image; this is done once");
	for (size_t i = 0; i < MANAGERS; i++)
		if (store_names(&w, files[i], &wanted->names[i], e) < 0)
			return e->code;
	if (store_mirror(&w, e) < 0 || files_store_end(w.files, e) < 0)
		return e->code;
	if (workshop_run(&w, "Installing packages", ARGV(wanted->job), NULL, e) < 0)
		return err_wrap(e, "cannot install the image's packages");
	if (is_default)
		json_set_text(w.notes, "user", GUEST_USER);
	return workshop_export(&w, work, e);
}

static struct wanted *wanted_new(const char *job, const char *const *apt_names)
{
	struct wanted *wanted = xalloc(sizeof(*wanted));

	wanted->job = job;
	strv_add_all(&wanted->names[APT], apt_names);
	return wanted;
}

static void push_wanted(const struct bakery *b, struct wanted *wanted, struct bake_step **top)
{
	struct digest d;

	digest_start(&d);
	digest_text(&d, wanted->job);
	for (size_t i = 0; i < MANAGERS; i++) {
		strv_sort(&wanted->names[i]);
		digest_list(&d, &wanted->names[i]);
	}
	bake_push(top,
		  &(struct bake_step){ b, .make = make_with_own_manager, .own = wanted, .drop = wanted_drop },
		  &d);
}

int bake_push_default(const struct bakery *b, const struct strv *packages, struct bake_step **top,
		      struct err *e)
{
	const char *reference = b->settings->default_image ? b->settings->default_image : DEFAULT_IMAGE;
	AUTO_FREE char *apt = proc_which("apt-get");

	if (apt) {
		*top = xalloc(sizeof(**top));
		**top = (struct bake_step){ b, .key = image_default_key(packages), .make = make_with_host_apt,
					    .own = wanted_new(NULL, strv_items(packages)),
					    .drop = wanted_drop };
		return 0;
	}
	if (bake_push_pulled(b, reference, top, e) < 0)
		return err_wrap(
			e, "this host has no apt, so the default image comes from a registry (the setting "
			   "`defaultImage`)");
	push_wanted(b, wanted_new("default", debian_default_packages()), top);
	if (packages->n)
		push_wanted(b, wanted_new("packages", strv_items(packages)), top);
	return 0;
}

void bake_push_packages(const struct bakery *b, struct bake_step **top)
{
	const struct strv *const extra[MANAGERS] = { b->apt_packages, b->apk_packages, b->dnf_packages };
	struct wanted *wanted = wanted_new("packages", NULL);
	size_t count = 0;

	for (size_t i = 0; i < MANAGERS; i++) {
		strv_add_all(&wanted->names[i], strv_items(&b->settings->packages));
		strv_add_all(&wanted->names[i], extra[i] ? strv_items(extra[i]) : NULL);
		count += wanted->names[i].n;
	}
	if (count)
		push_wanted(b, wanted, top);
	else
		wanted_drop(wanted);
}
