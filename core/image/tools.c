#include "image/tools.h"

#include "image/tools_parcel.h"

static int digest_program(const struct tool_query *q, const char *name, int depth, struct digest *d,
			  struct err *e)
{
	AUTO_FREE char *found = tool_find(q, name, e), *real = found ? realpath(found, NULL) : NULL;
	AUTO_FREE char *package = NULL, *manifest = NULL;
	AUTO_SHEBANG struct shebang line = { 0 };

	if (!real)
		return found ? err_set(e, -errno, "find %s", found) : e->code;
	digest_text(d, name);
	digest_identity(d, real);
	package = package_around(real);
	/* An upgrade may leave the program itself as it is. */
	manifest = package ? xformat("%s/package.json", package)
			   : xformat("%.*s../lib/rustlib/components", (int)(path_base(real) - real), real);
	digest_identity(d, manifest);
	line = shebang_read(real);
	if (!line.interpreter || depth == TOOL_SCRIPT_DEPTH_MAX)
		return 0;
	if (digest_program(q, line.interpreter, depth + 1, d, e) < 0)
		return err_wrap(e, "the interpreter of %s", name);
	return 0;
}

int tools_digest(const struct tool_query *q, struct digest *d, struct err *e)
{
	for (size_t i = 0; i < q->names->n; i++)
		if (digest_program(q, q->names->v[i], 0, d, e) < 0)
			return e->code;
	return 0;
}

static int pack(struct parcel *p, struct loader **loaders, struct err *e)
{
	const struct strv *names = p->query->names;

	for (size_t i = 0; i < names->n; i++)
		if (parcel_add_tool(p, names->v[i], e) < 0)
			return err_wrap(e, "cannot carry %s", names->v[i]);
	strv_sort(&p->files);
	if (loaders_gather(p, loaders, e) < 0)
		return e->code;
	strv_sort(&p->files);
	return 0;
}

int tools_install(const struct tool_query *q, struct sandbox *sb, struct files *guest, struct strv *env,
		  const struct progress *progress, struct err *e)
{
	struct parcel parcel = { .query = q };
	struct loader *loaders = NULL;
	int r;

	if (!q->names->n)
		return 0;
	progress_step(progress, "Gathering the host's tools", 0, 0);
	r = pack(&parcel, &loaders, e);
	if (r == 0)
		r = send_parcel(&parcel, guest, progress, e);
	if (r == 0)
		r = loaders_install(&parcel, loaders, sb, guest, e);
	/* The image may name its own Go, whose compiler would not match. */
	for (size_t i = 0; i < parcel.links.n; i += 2)
		if (text_is(parcel.links.v[i], TOOLS_BIN "/go") &&
		    text_ends(parcel.links.v[i + 1], "/bin/go")) {
			const char *go = parcel.links.v[i + 1];
			AUTO_FREE char *root = xstrndup(go, strlen(go) - strlen("/bin/go"));

			strv_setenv(env, "GOROOT", root);
		}
	loaders_free(loaders);
	parcel_free(&parcel);
	return r;
}
