#include <errno.h>

#include "repo/repo.h"

int mirror_update(struct mirror *m, struct files *guest, struct strv *sent, struct strv *conflicts,
		  struct err *e)
{
	(void)m;
	(void)guest;
	(void)sent;
	(void)conflicts;
	(void)e;
	return err_msg(e, -ENOSYS, "this version of wks cannot do that");
}

int mirror_continue(struct mirror *m, struct files *guest, const char *run_id, struct err *e)
{
	(void)m;
	(void)guest;
	(void)run_id;
	(void)e;
	return err_msg(e, -ENOSYS, "this version of wks cannot do that");
}
