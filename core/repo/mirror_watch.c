#include <errno.h>

#include "repo/repo.h"

int mirror_watch_fd(const struct mirror *m)
{
	(void)m;
	return -1;
}

bool mirror_notice(struct mirror *m)
{
	(void)m;
	return true;
}

void mirror_include(struct mirror *m, const struct strv *include)
{
	(void)m;
	(void)include;
}

int mirror_doubt(struct mirror *m, struct files *guest, struct err *e)
{
	(void)m;
	(void)guest;
	(void)e;
	return 0;
}
