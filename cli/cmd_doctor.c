#include <sys/statvfs.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/trust.h"
#include "image/archive_calls.h"
#include "image/debian.h"
#include "sandbox/sandbox.h"

static const uint64_t ROOM_WANTED = 4ULL << 30;

struct report {
	struct json_object *tiers, *checks;
	struct buf text;
	bool healthy;
};

/* Each check leaves in e what it found, or what is wrong and how to fix it. */

static int check_git(const struct settings *settings, struct err *e)
{
	AUTO_BUF struct buf version = { 0 };
	AUTO_FREE char *path = proc_which("git");

	(void)settings;
	if (!path)
		return err_msg(e, -ENOENT, "git is not on PATH; install the package git");
	if (proc_check(&(struct proc){ .argv = ARGV("git", "--version") }, NULL, &version, 4096, e) < 0)
		return e->code;
	buf_trim(&version);
	err_msg(e, 0, "%s", buf_str(&version));
	return 0;
}

static int check_packages(const struct settings *settings, struct err *e)
{
	AUTO_FREE char *apt = proc_which("apt-get"), *mirror = NULL;

	if (!apt)
		return err_msg(
			e, -ENOENT,
			"apt-get is not on PATH; install the package apt, with which the image is built");
	if (arc_load(e) < 0)
		return e->code;
	mirror = debian_mirror(&(struct debian_source){ .mirror = settings->mirror }, e);
	if (!mirror)
		return e->code;
	err_msg(e, 0, "a Debian mirror is known");
	return 0;
}

static int check_storage(const struct settings *settings, struct err *e)
{
	AUTO_FREE char *cache = place_dir(PLACE_CACHE, "", e);
	AUTO_STORE struct store *store = cache ? store_open(e) : NULL;
	struct statvfs fs;
	uint64_t room;

	(void)settings;
	if (!store)
		return e->code;
	if (statvfs(cache, &fs) < 0 || access(cache, W_OK) < 0)
		return err_set(e, -errno, "use %s", cache);
	room = (uint64_t)fs.f_bavail * fs.f_frsize;
	if (room < ROOM_WANTED)
		return err_msg(e, -ENOSPC, "only %s is free for %s; make room for %s, or set WKS_HOME",
			       text_size(room).s, cache, text_size(ROOM_WANTED).s);
	err_msg(e, 0, "%s free for %s", text_size(room).s, cache);
	return 0;
}

static void add(struct report *r, struct json_object *list, const char *name, bool ok, const char *detail)
{
	struct json_object *item = json_object_new_object();
	AUTO_FREE char *shown = text_shown(detail);

	json_set_text(item, "name", name);
	json_set_bool(item, "ok", ok);
	json_set_text(item, "detail", detail);
	json_object_array_add(list, item);
	buf_printf(&r->text, "  %-9s %-4s %s\n", name, ok ? "ok" : "no", shown);
}

static const struct tier *check_tiers(struct report *r, const struct settings *settings)
{
	struct err e;
	const struct tier *chosen = tier_choose(settings->isolation, &e);

	buf_puts(&r->text, "Tiers\n");
	for (const struct tier *const *tier = tiers; *tier; tier++) {
		const bool ok = (*tier)->probe(&e) == 0;

		if (ok && tier_lacks_root(*tier))
			err_msg(&e, 0, "%s. sudo does not work inside: %s", (*tier)->summary,
				tier_lacks_root(*tier));
		else if (ok)
			err_msg(&e, 0, "%s", (*tier)->summary);
		add(r, r->tiers, (*tier)->name, ok, e.msg);
	}
	return chosen;
}

static int run(const struct args *args, struct err *e)
{
	static const struct {
		const char *name;
		int (*run)(const struct settings *settings, struct err *e);
	} checks[] = { { "git", check_git }, { "packages", check_packages }, { "storage", check_storage } };
	struct report r = { .tiers = json_object_new_array(), .checks = json_object_new_array() };
	AUTO_JSON struct json_object *json = json_object_new_object();
	AUTO_FREE char *root = current_repo();
	struct trust_request trust = { 0 };
	struct settings settings = { 0 };
	AUTO_RECIPE struct recipe recipe = { 0 };
	const bool readable = recipe_load_here(root, NULL, &recipe, &settings, &trust, e) == 0;
	const struct tier *chosen = check_tiers(&r, &settings);

	buf_puts(&r.text, "This machine\n");
	add(&r, r.checks, "settings", readable, readable ? "no mistakes" : e->msg);
	r.healthy = chosen && readable;
	for (size_t i = 0; i < COUNT(checks); i++) {
		const bool ok = checks[i].run(&settings, e) == 0;

		add(&r, r.checks, checks[i].name, ok, e->msg);
		r.healthy &= ok;
	}
	if (chosen)
		buf_printf(&r.text, "Runs here use the %s tier.\n", chosen->name);
	else
		buf_printf(&r.text, "No tier that isolation '%s' permits works here.\n",
			   isolation_name(settings.isolation));
	json_set_bool(json, "ok", r.healthy);
	json_set_text(json, "tier", chosen ? chosen->name : NULL);
	json_set(json, "tiers", r.tiers);
	json_set(json, "checks", r.checks);
	if (args_has(args, "json"))
		print_json(json);
	else
		print_buf(&r.text);
	buf_free(&r.text);
	settings_free(&settings);
	trust_request_free(&trust);
	return r.healthy ? 0 : 1;
}

const struct command cmd_doctor = {
	.name = "doctor",
	.usage = "",
	.summary = "Say which tiers work here, why not, and the fix",
	.flags = (const struct flag[]){ { "json", 0, NULL, "Print JSON" }, { 0 } },
	.run = run,
};
