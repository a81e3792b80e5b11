/* inquiry.h: a question to another wks process, which may be stopped. It has one question at a time: an
 * answer that is late is waited for again, so neither threads nor connections pile up. */
#pragma once

#include "client/message.h"

/* For a job's thread. Waits a second at most. Returns -ETIMEDOUT and leaves *sock open for the next try, or
 * closes it. An answer with an "error" gives -EIO. */
int inquiry_await(int *sock, struct message *answer, struct err *e);
