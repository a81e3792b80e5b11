#include <errno.h>

#include "sandbox/sandbox.h"

int sandbox_snapshot(struct sandbox *sb, const char *dir, unsigned how, struct err *e)
{
	(void)sb;
	(void)dir;
	(void)how;
	(void)e;
	return err_msg(e, -ENOSYS, "this version of wks cannot do that");
}

struct sandbox *sandbox_restore(const struct sandbox_spec *spec, const char *dir, struct rejoin *rejoin,
				struct err *e)
{
	(void)spec;
	(void)dir;
	(void)rejoin;
	(void)e;
	err_msg(e, -ENOSYS, "this version of wks cannot do that");
	return NULL;
}
