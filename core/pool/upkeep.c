#include "pool/upkeep.h"

int upkeep_apply_retention(struct err *e)
{
	(void)e;
	return 0;
}
