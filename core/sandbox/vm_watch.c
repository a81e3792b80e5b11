/* When KVM cannot go on, as when the file behind the guest's memory finds no room, QEMU does not end: it
 * pauses the guest for good. A thread on a monitor of its own turns that into an end, which the link notices.
 */
#include <poll.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "sandbox/qmp.h"
#include "sandbox/vm.h"

struct vm_watch {
	pthread_t thread;
	struct qmp qmp;
	int console;
};

static void *watch(void *ctx)
{
	struct vm_watch *w = ctx;
	struct err e;

	do {
		AUTO_JSON struct json_object *answer = qmp_ask(&w->qmp, "query-status", &e);
		const char *status = json_get_text(answer, "status");

		if (text_is(status, "internal-error") || text_is(status, "io-error") ||
		    text_is(status, "guest-panicked")) {
			AUTO_FREE char *words = xformat("QEMU halted the machine (%s); see whether the "
							"host's disk or memory is full\n",
							status);

			/* The guest may have filled the console, which nobody reads before the end. */
			if (fd_wait(w->console, POLLOUT, 0) > 0)
				fd_write_all(w->console, words, strlen(words));
			qmp_post(&w->qmp, "quit", NULL, -1, &e);
			break;
		}
	} while (qmp_await_stop(&w->qmp, &e) == 0);
	return NULL;
}

static void release(struct vm_watch *w)
{
	qmp_close(&w->qmp);
	fd_drop(&w->console);
	free(w);
}

struct vm_watch *vm_watch_start(int monitor, int console, struct err *e)
{
	struct vm_watch *w = xalloc(sizeof(*w));
	int r;

	*w = (struct vm_watch){ .qmp.fd = monitor, .console = console };
	r = thread_start(&w->thread, watch, w);
	if (r == 0)
		return w;
	err_set(e, r, "watch QEMU");
	release(w);
	return NULL;
}

void vm_watch_end(struct vm_watch *w)
{
	if (!w)
		return;
	shutdown(w->qmp.fd, SHUT_RDWR);
	pthread_join(w->thread, NULL);
	release(w);
}
