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

int sandbox_idle(struct sandbox *sb, bool idle, struct err *e)
{
	(void)sb;
	(void)idle;
	(void)e;
	return 0;
}

struct sandbox_cost sandbox_cost(const struct sandbox *sb)
{
	(void)sb;
	return (struct sandbox_cost){ 0 };
}

int link_attach(struct link *l, struct job *job, struct err *e)
{
	(void)l;
	(void)job;
	(void)e;
	return err_msg(e, -ENOSYS, "this version of wks cannot do that");
}
