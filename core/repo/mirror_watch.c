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
