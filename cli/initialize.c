#include "cli/initialize.h"

#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "cli/cli.h"
#include "config/digest.h"

static int run_step(const char *root, const struct step *step, struct err *e)
{
	AUTO_FREE pid_t *pids = xalloc((step->names.n + 1) * sizeof(*pids));
	int r = 0;

	for (size_t i = 0; r == 0 && i < step->names.n; i++) {
		const char *const *argv = strv_items(&step->argv[i]);
		AUTO_FREE char *shown = text_command(argv);
		AUTO_FREE char *program =
			**argv != '/' && strchr(*argv, '/') ? xformat("%s/%s", root, *argv) : NULL;

		note("running initializeCommand on this machine: %s", shown);
		pids[i] = proc_start(&(struct proc){ .argv = argv,
						     .program = program,
						     .cwd = root,
						     .out = STDERR_FILENO,
						     .err = STDERR_FILENO },
				     e);
		r = pids[i] < 0 ? err_wrap(e, "initializeCommand") : 0;
	}
	for (size_t i = 0; pids[i] > 0; i++) {
		const int status = proc_wait(pids[i]);

		if (status && r == 0)
			r = err_msg(e, -EIO, "initializeCommand ended with status %d", status);
	}
	return r;
}

int initialize_host(const char *root, const struct recipe *recipe, bool again, struct err *e)
{
	const struct steps *steps = &recipe->steps[STAGE_INITIALIZE];
	AUTO_FREE char *dir = NULL, *marker = NULL;
	struct digest d;

	if (!steps->n)
		return 0;
	dir = place_dir(PLACE_STATE, "initialized", e);
	if (!dir)
		return e->code;
	digest_start(&d);
	digest_text(&d, root);
	for (size_t i = 0; i < steps->n; i++)
		for (size_t k = 0; k < steps->v[i].names.n; k++)
			digest_list(&d, &steps->v[i].argv[k]);
	marker = xformat("%s/%.32s", dir, digest_end(&d).hex);
	if (!again && !recipe->unusable && file_exists(AT_FDCWD, marker))
		return 0;
	for (size_t i = 0; i < steps->n; i++)
		if (run_step(root, &steps->v[i], e) < 0)
			return e->code;
	file_put(AT_FDCWD, marker, "");
	return 1;
}
