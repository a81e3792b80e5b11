/* Before Linux 7.4, a signal that meets a call which has not been received yet makes it fail with EINTR,
 * unless the handler has SA_RESTART. dash and Perl catch SIGCHLD without it. A thread that installs such a
 * handler for children or timers is therefore ptraced, only to have these calls restarted. That lasts until
 * its next exec, or until a debugger wants it. The tracer is the init's main thread. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "guest/notify.h"

enum { RESTART_IF_ASKED = 512, RESTART_ALWAYS = 513 }; /* the kernel's own error numbers */
enum { LEAVING_MAX = 64, PATIENCE_MS = 2000 };

static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t wanted; /* a thread to take, or negated, to let go */
static sem_t served;
static bool granted;
static pid_t leaving[LEAVING_MAX];

static long trace(int request, pid_t thread, unsigned long data)
{
	return syscall(SYS_ptrace, request, thread, 0, data);
}

void shield_start(void)
{
	sem_init(&served, 0, 0);
}

static bool ask(pid_t what)
{
	bool answer;

	pthread_mutex_lock(&asking);
	wanted = what;
	kill(getpid(), SIGCHLD);
	while (sem_wait(&served) < 0)
		;
	answer = granted;
	pthread_mutex_unlock(&asking);
	return answer;
}

static pid_t *find_leaving(pid_t thread)
{
	for (size_t i = 0; i < LEAVING_MAX; i++)
		if (leaving[i] == thread)
			return &leaving[i];
	return NULL;
}

void shield_serve(void)
{
	const unsigned long options =
		PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC;
	const pid_t what = wanted;
	pid_t *slot;

	if (!what)
		return;
	wanted = 0;
	if (what > 0) {
		granted = trace(PTRACE_SEIZE, what, options) == 0;
	} else {
		slot = find_leaving(-what) ?: find_leaving(0);
		granted = slot && trace(PTRACE_INTERRUPT, -what, 0) == 0;
		if (granted)
			*slot = -what;
	}
	sem_post(&served);
}

static bool is_shielded(pid_t thread)
{
	struct caller who;

	return thread > 0 && caller_read(thread, &who) && who.tracer == 1;
}

static bool does_not_restart(pid_t thread, uint64_t address)
{
	struct {
		uint64_t handler, flags;
	} action;

	return address && caller_memory(thread, address, &action, sizeof(action)) &&
	       action.handler > (uintptr_t)SIG_IGN && !(action.flags & SA_RESTART);
}

int shield_judge(const struct seccomp_notif *call)
{
	const __u64 *args = call->data.args;
	const pid_t thread = (pid_t)call->pid, target = (pid_t)args[1];

	if (call->data.nr == SYS_rt_sigaction && does_not_restart(thread, args[1]))
		ask(thread);
	if (call->data.nr != SYS_ptrace)
		return 0;
	/* It can be let go only once it has stopped, which is on its way out of this call. */
	if (args[0] == PTRACE_TRACEME)
		return is_shielded(thread) && ask(-thread) ? -RESTART_ALWAYS : 0;
	if (is_shielded(target) && ask(-target))
		for (const int64_t deadline = clock_ms() + PATIENCE_MS;
		     is_shielded(target) && clock_left(deadline);)
			usleep(100);
	return 0;
}

static void restart_call(pid_t thread)
{
	struct user_regs_struct r;

	if (trace(PTRACE_GETREGS, thread, (uintptr_t)&r) < 0 || (int64_t)r.rax != -RESTART_IF_ASKED ||
	    !notify_never_waits(thread, (long)r.orig_rax, r.rdi, r.rsi))
		return;
	r.rax = (uint64_t)-RESTART_ALWAYS;
	trace(PTRACE_SETREGS, thread, (uintptr_t)&r);
}

bool shield_waited(pid_t thread, int wait_status)
{
	const int event = wait_status >> 16, sig = WSTOPSIG(wait_status);
	const unsigned long passed_on = event ? 0 : (unsigned long)sig;
	pid_t *leaves = find_leaving(thread);

	if (leaves)
		*leaves = 0;
	if (!WIFSTOPPED(wait_status))
		return false;
	if (!event)
		restart_call(thread);
	if (leaves || event == PTRACE_EVENT_EXEC)
		trace(PTRACE_DETACH, thread, passed_on);
	else if (event == PTRACE_EVENT_STOP && sig != SIGTRAP)
		trace(PTRACE_LISTEN, thread, 0);
	else
		trace(PTRACE_CONT, thread, passed_on);
	return true;
}
