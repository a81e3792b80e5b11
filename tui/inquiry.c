#include "tui/inquiry.h"

#include "base/fs.h"
#include "client/control.h"

enum { PATIENCE_MS = 1000 };

int inquiry_await(int *sock, struct message *answer, struct err *e)
{
	const int r = *sock < 0 ? *sock : control_await(*sock, PATIENCE_MS, answer, e);

	if (r != -ETIMEDOUT)
		fd_drop(sock);
	return r;
}
