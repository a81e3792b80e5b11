/* tools_loader.c: how a dynamic program finds its libraries inside.
 *
 * Where the image's glibc is at least the host's, the program stays as it is and gets the libraries that are
 * missing, so it can load what is compiled inside. Elsewhere its copy names a private copy of the host's
 * loader, which reads a private cache. Either way /proc/self/exe is the program, and no variable is set. */
#include "base/proc.h"
#include "image/elf.h"
#include "image/tools_parcel.h"
#include "sandbox/task.h"
#include "wire/protocol.h"

#define USUAL_LOADER "/lib64/ld-linux-x86-64.so.2"
#define PRIVATE_LOADERS "/opt/wks/ld"
#define MUSL_FOLDERS "/opt/wks/etc/ld-musl-x86_64.path" /* musl derives this from its own path */

enum { LOADERS_MAX = 10, ANSWER_MAX = 1 << 20 };

struct loader {
	struct loader *next;
	unsigned number;
	char *path; /* as programs name it */
	struct strv programs;
	struct strv libraries; /* "NAME=PATH" */
};

void loaders_free(struct loader *list)
{
	while (list) {
		struct loader *next = list->next;

		free(list->path);
		strv_free(&list->programs);
		strv_free(&list->libraries);
		free(list);
		list = next;
	}
}

/* NULL for one that must not be run here. */
static struct loader *loader_for(const struct parcel *p, struct loader **list, const char *path)
{
	unsigned number = 0;

	for (; *list; list = &(*list)->next, number++)
		if (text_is((*list)->path, path))
			return *list;
	if (number == LOADERS_MAX || !text_after(path_base(path), "ld") || access(path, X_OK) < 0 ||
	    tool_in_repo(p->query, path))
		return NULL;
	*list = xalloc(sizeof(**list));
	(*list)->number = number;
	(*list)->path = xstrdup(path);
	return *list;
}

static int ask_host(const struct parcel *p, const char *const *argv, struct buf *answer, struct err *e)
{
	const char *folders = strv_getenv(p->query->env, "LD_LIBRARY_PATH");
	AUTO_FREE char *variable = folders ? xformat("LD_LIBRARY_PATH=%s", folders) : NULL;

	return proc_check(&(struct proc){ .argv = argv, .env = ARGV("LC_ALL=C", variable), .cwd = "/" }, NULL,
			  answer, ANSWER_MAX, e);
}

static int add_library(struct parcel *p, struct loader *l, const char *name, const char *path, struct err *e)
{
	AUTO_FREE char *real = realpath(path, NULL), *folder = path_parent(path);
	AUTO_FREE char *real_folder = realpath(folder, NULL), *named = NULL;

	if (!real || !real_folder)
		return 0;
	named = xformat("%s/%s", real_folder, path_base(path));
	if (!strv_getenv(&l->libraries, name))
		strv_setenv(&l->libraries, name, named);
	else if (text_is(strv_getenv(&l->libraries, name), named))
		return 0;
	parcel_link(p, named, real);
	return parcel_add_file(p, real, e);
}

static int add_listed(struct parcel *p, struct loader *l, const char *listing, struct err *e)
{
	AUTO_STRV struct strv found = { 0 };

	loader_parse_list(listing, &found);
	for (size_t i = 0; i < found.n; i++) {
		char *path = strchr(found.v[i], '=');

		*path++ = '\0';
		if (add_library(p, l, found.v[i], path, e) < 0)
			return e->code;
	}
	return 0;
}

/* A package may hold files for other systems, so only the programs that were asked for must load. */
static int examine(struct parcel *p, struct loader **list, const char *path, struct err *e)
{
	const bool needed = strv_has(&p->programs, path);
	const char *name = path_base(path), *loader;
	AUTO_MAPPING struct mapping file = { 0 };
	AUTO_BUF struct buf listing = { 0 };
	struct loader *l;
	struct elf elf;

	if (!strstr(name, ".so") && !text_ends(name, ".node") && access(path, X_OK) < 0)
		return 0;
	if (mapping_open(&file, path, e) < 0)
		return e->code;
	elf = elf_read(file.data, file.len);
	if (needed && (elf.kind == ELF_NOT || elf.kind == ELF_FOREIGN))
		return err_msg(e, -ENOEXEC,
			       "%s is neither an x86-64 program nor a script that starts with #!", path);
	if (elf.kind != ELF_LOADED && (elf.kind != ELF_SHARED || needed))
		return 0;
	loader = elf.kind == ELF_LOADED ? file.data + elf.loader_at : USUAL_LOADER;
	l = loader_for(p, list, loader);
	if (!l)
		return needed ? err_msg(e, -ENOEXEC,
					"%s needs %.300s, which is no loader installed on this host", path,
					loader)
			      : 0;
	if (ask_host(p, ARGV(l->path, "--list", path), &listing, e) < 0)
		return needed ? err_wrap(e, "%s does not load on this host", path) : 0;
	if (elf.kind == ELF_LOADED)
		strv_add(&l->programs, path);
	return add_listed(p, l, buf_str(&listing), e);
}

/* What glibc itself, or a plug-in, may load later must be of the same release. */
static int add_rest_of_glibc(struct parcel *p, struct loader *l, struct err *e)
{
	static const char *const names[] = { "libm.so.6",         "libdl.so.2",      "libpthread.so.0",
					     "librt.so.1",        "libutil.so.1",    "libresolv.so.2",
					     "libnss_files.so.2", "libnss_dns.so.2", "libgcc_s.so.1" };
	const char *libc = strv_getenv(&l->libraries, "libc.so.6");
	AUTO_FREE char *folder = libc ? path_parent(libc) : NULL;

	for (size_t i = 0; folder && i < COUNT(names); i++) {
		AUTO_FREE char *path = xformat("%s/%s", folder, names[i]);

		if (add_library(p, l, names[i], path, e) < 0)
			return e->code;
	}
	return 0;
}

int loaders_gather(struct parcel *p, struct loader **list, struct err *e)
{
	const size_t count = p->files.n;

	for (size_t i = 0; i < count; i++)
		if (examine(p, list, p->files.v[i], e) < 0)
			return e->code;
	for (struct loader *l = *list; l; l = l->next)
		if (add_rest_of_glibc(p, l, e) < 0)
			return e->code;
	return 0;
}

static int keep_answer(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *answer = ctx;

	if (answer->len + len > ANSWER_MAX)
		return err_msg(e, -EFBIG, "the image's loader says too much");
	buf_add(answer, data, len);
	return 0;
}

static bool ask_image(struct sandbox *sb, const char *const *argv, struct buf *answer)
{
	const struct task task = { .argv = argv,
				   .env = ARGV("LC_ALL=C"),
				   .user = tier_lacks_root(sb->spec.tier) ? GUEST_USER : NULL,
				   .input = -1,
				   .output = keep_answer,
				   .ctx = answer };
	struct err ignored;

	return task_run(sb, &task, &ignored) == 0;
}

/* The 36 of "release version 2.36", or 0. */
static long glibc_release(const struct buf *answer)
{
	const char *at = strstr(buf_str(answer), "release version 2.");

	return at ? strtol(at + strlen("release version 2."), NULL, 10) : 0;
}

/* The folders that the image's loader searches, if it is as new as the host's. */
static void find_image_folders(const struct parcel *p, const struct loader *l, struct sandbox *sb,
			       struct strv *out)
{
	AUTO_BUF struct buf ours = { 0 }, theirs = { 0 }, help = { 0 };
	AUTO_STRV struct strv lines = { 0 };
	struct err ignored;

	if (ask_host(p, ARGV(l->path, "--version"), &ours, &ignored) < 0 || !glibc_release(&ours) ||
	    !ask_image(sb, ARGV(l->path, "--version"), &theirs) ||
	    glibc_release(&theirs) < glibc_release(&ours) || !ask_image(sb, ARGV(l->path, "--help"), &help))
		return;
	strv_split(&lines, buf_str(&help), help.len, '\n');
	for (size_t i = 0; i < lines.n && out->n < LOADERS_MAX; i++)
		if (text_after(lines.v[i], "  /") && text_ends(lines.v[i], " (system search path)"))
			strv_own(out, xstrndup(lines.v[i] + 2, strcspn(lines.v[i] + 2, " ")));
}

/* Whether the image's library of the same name could not stand in for it. */
static bool is_part_of_tool(const char *path)
{
	return (!text_after(path, "/usr/lib") && !text_after(path, "/lib")) ||
	       text_after(path_base(path), "libnode.") || text_after(path_base(path), "libpython");
}

/* The link goes last in the image's search, so it hides nothing. `rivals` gets the names that must not be
 * found there. */
static int supply_library(const struct strv *folders, const char *library, struct strv *rivals,
			  struct files *guest, struct err *e)
{
	const char *path = strchr(library, '=') + 1;
	AUTO_FREE char *name = xstrndup(library, (size_t)(path - 1 - library));
	AUTO_FREE char *copy = xformat(TOOLS_HOST "%s", path), *link = NULL;

	for (size_t i = 0; i < folders->n; i++) {
		int there;

		free(link);
		link = xformat("%s/%s", folders->v[i], name);
		there = guest_has(guest, link, e);
		if (there > 0 && is_part_of_tool(path))
			strv_add(rivals, name);
		if (there)
			return there < 0 ? there : 0;
	}
	return send_spare(guest, link, copy, e);
}

static bool loads_inside(const struct loader *l, const char *program, const struct strv *rivals,
			 struct sandbox *sb)
{
	AUTO_FREE char *copy = xformat(TOOLS_HOST "%s", program);
	AUTO_BUF struct buf listing = { 0 };
	AUTO_STRV struct strv found = { 0 };

	if (!ask_image(sb, ARGV(l->path, "--list", copy), &listing))
		return false;
	loader_parse_list(buf_str(&listing), &found);
	for (size_t i = 0; i < rivals->n; i++) {
		const char *path = strv_getenv(&found, rivals->v[i]);

		if (path && !text_after(path, TOOLS_HOST "/"))
			return false;
	}
	return true;
}

/* Lists the programs that the image's loader cannot start as they start on the host. */
static int try_image_loader(const struct parcel *p, const struct loader *l, struct sandbox *sb,
			    struct files *guest, struct strv *unserved, struct err *e)
{
	AUTO_STRV struct strv folders = { 0 }, rivals = { 0 };

	find_image_folders(p, l, sb, &folders);
	for (size_t i = 0; folders.n && i < l->libraries.n; i++)
		if (supply_library(&folders, l->libraries.v[i], &rivals, guest, e) < 0)
			return e->code;
	for (size_t i = 0; i < l->programs.n; i++)
		if (!folders.n || !loads_inside(l, l->programs.v[i], &rivals, sb))
			strv_add(unserved, l->programs.v[i]);
	return 0;
}

static int send_loader(const struct loader *l, const char *inside, struct files *guest, struct err *e)
{
	AUTO_FREE char *cache = xformat("%s.c", inside);
	AUTO_STRV struct strv copies = { 0 };
	AUTO_MAPPING struct mapping file = { 0 };
	AUTO_BUF struct buf table = { 0 }, folders = { 0 };
	const bool is_musl = text_after(path_base(l->path), "ld-musl");

	if (mapping_open(&file, l->path, e) < 0)
		return e->code;
	if (!is_musl && !loader_set_cache(file.data, file.len, cache))
		return err_msg(e, -ENOTSUP, "%s cannot be moved; install the tool in the image instead",
			       l->path);
	for (size_t i = 0; i < l->libraries.n; i++) {
		const char *name = l->libraries.v[i], *path = strchr(name, '=') + 1;

		strv_addf(&copies, "%.*s" TOOLS_HOST "%s", (int)(path - name), name, path);
		buf_printf(&folders, TOOLS_HOST "%.*s\n", (int)(path_base(path) - path), path);
	}
	loader_write_cache(&copies, &table);
	if (send_mapping(guest, inside, &file, e) < 0)
		return e->code;
	return is_musl ? send_text(guest, ENTRY_FILE, MUSL_FOLDERS, buf_str(&folders), folders.len, e)
		       : send_text(guest, ENTRY_FILE, cache, table.data, table.len, e);
}

static int send_private(const struct loader *l, const struct strv *programs, struct files *guest,
			struct err *e)
{
	AUTO_FREE char *inside = xformat(PRIVATE_LOADERS "/%u", l->number);

	for (size_t i = 0; i < programs->n; i++) {
		AUTO_FREE char *copy = xformat(TOOLS_HOST "%s", programs->v[i]);
		AUTO_MAPPING struct mapping file = { 0 };

		if (mapping_open(&file, programs->v[i], e) < 0)
			return e->code;
		if (!elf_set_loader(file.data, file.len, inside))
			return err_msg(e, -ENOTSUP, "%s has no room for the path of another loader",
				       programs->v[i]);
		if (send_mapping(guest, copy, &file, e) < 0)
			return e->code;
	}
	return send_loader(l, inside, guest, e);
}

int loaders_install(const struct parcel *p, const struct loader *list, struct sandbox *sb,
		    struct files *guest, struct err *e)
{
	for (const struct loader *l = list; l; l = l->next) {
		AUTO_STRV struct strv unserved = { 0 };

		if (try_image_loader(p, l, sb, guest, &unserved, e) < 0)
			return e->code;
		if (unserved.n && (files_store_begin(guest, "/", e) < 0 ||
				   files_store_finish(guest, send_private(l, &unserved, guest, e), e) < 0))
			return e->code;
	}
	return 0;
}
