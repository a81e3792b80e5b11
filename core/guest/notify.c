#include "guest/notify.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum {
	/* Before Linux 7.4 a signal can fail a call with EINTR until it has been received. So one thread
	 * should always be free to receive. */
	LISTENERS = 4,
	STACK_SIZE = 1 << 20,
	SHORT_SLICE_NS = 100000,
	SYNC_WAKE_UP = 1,
};

#define NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)

static int listener = -1, deaths = -1, failure;
static sem_t has_listener, ready, asked, answered;
static struct {
	probe_child_fn *child;
	void *ctx;
	pid_t pid;
} order;

static void await(sem_t *s)
{
	while (sem_wait(s) < 0)
		;
}

/* Since Linux 6.12 a thread that asks for short turns gets them sooner. */
static void be_prompt(void)
{
	const struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} wish = { .size = sizeof(wish), .nice = getpriority(PRIO_PROCESS, 0), .runtime = SHORT_SLICE_NS };

	syscall(SYS_sched_setattr, 0, &wish, 0);
}

static void *listen_to_calls(void *unused)
{
	be_prompt();
	await(&has_listener);
	while (listener >= 0) {
		struct seccomp_notif call = { 0 };
		struct seccomp_notif_resp go_on = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			continue;
		lift_prepare(&call);
		notify_judge(&call);
		go_on.error = lift_calls_restart ? 0 : shield_judge(&call);
		if (!go_on.error)
			go_on.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
		go_on.id = call.id;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
	}
	return unused;
}

static void *listen_to_deaths(void *unused)
{
	be_prompt();
	while (fd_wait(deaths, POLLIN, -1) > 0)
		procs_collect();
	return unused;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define NOTIFY BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define ALWAYS(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), NOTIFY
#define BY_FLAGS(call, arg, mask, with, without) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4), LOAD(args[arg]), \
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, mask, 0, 1), with, without

/* Not exit_group: a C library takes its return, even with EINTR, for a reason to crash. */
static int install_filter(void)
{
	static struct sock_filter calls[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
		ALLOW,
		LOAD(nr),
		BY_FLAGS(SYS_openat, 2, NOTIFY_WRITE_FLAGS, NOTIFY, ALLOW),
		BY_FLAGS(SYS_open, 1, NOTIFY_WRITE_FLAGS, NOTIFY, ALLOW),
		BY_FLAGS(SYS_unlinkat, 2, AT_REMOVEDIR, ALLOW, NOTIFY),
		ALWAYS(SYS_openat2),
		ALWAYS(SYS_creat),
		ALWAYS(SYS_truncate),
		ALWAYS(SYS_unlink),
		ALWAYS(SYS_link),
		ALWAYS(SYS_linkat),
		ALWAYS(SYS_symlink),
		ALWAYS(SYS_symlinkat),
		ALWAYS(SYS_rename),
		ALWAYS(SYS_renameat),
		ALWAYS(SYS_renameat2),
		ALWAYS(SYS_execve),
		ALWAYS(SYS_execveat),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 8),
		LOAD(args[0]),
		ALWAYS(PTRACE_TRACEME),
		ALWAYS(PTRACE_ATTACH),
		ALWAYS(PTRACE_SEIZE),
		ALLOW,
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigaction, 1, 0),
		ALLOW,
		LOAD(args[1]),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
		ALLOW,
		LOAD(args[0]),
		ALWAYS(SIGCHLD),
		ALWAYS(SIGALRM),
		ALWAYS(SIGVTALRM),
		ALWAYS(SIGPROF),
		ALLOW,
	};

	return lift_listen(calls, COUNT(calls));
}

static void *fork_commands(void *unused)
{
	listener = install_filter();
	failure = listener < 0 ? -errno : 0;
	ioctl(listener, NOTIF_SET_FLAGS, (unsigned long)SYNC_WAKE_UP);
	for (int i = 0; i < LISTENERS; i++)
		sem_post(&has_listener);
	sem_post(&ready);
	while (listener >= 0) {
		await(&asked);
		order.pid = procs_fork();
		if (order.pid == 0)
			order.child(order.ctx);
		sem_post(&answered);
	}
	return unused;
}

static int start_thread(void *(*run)(void *))
{
	pthread_attr_t attr;
	pthread_t thread;
	int r;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	r = pthread_create(&thread, &attr, run, NULL);
	pthread_attr_destroy(&attr);
	return -r;
}

void notify_start(void)
{
	sem_t *const all[] = { &has_listener, &ready, &asked, &answered };
	int r;

	for (size_t i = 0; i < COUNT(all); i++)
		sem_init(all[i], 0, 0);
	shield_start();
	deaths = procs_start();
	r = deaths < 0 ? -errno : start_thread(listen_to_deaths);
	for (int i = 0; r == 0 && i < LISTENERS; i++)
		r = start_thread(listen_to_calls);
	if (r == 0)
		r = start_thread(fork_commands);
	if (r < 0) {
		failure = r;
		sem_post(&ready);
	}
}

static int load(struct err *e)
{
	await(&ready);
	return failure ? err_set(e, failure, "listen to system calls") : -1;
}

static pid_t spawn(probe_child_fn *child, void *ctx)
{
	order.child = child;
	order.ctx = ctx;
	sem_post(&asked);
	await(&answered);
	return order.pid;
}

const struct probe_source notify_source = {
	.load = load,
	.drain = procs_drain,
	.spawn = spawn,
	.reaped = procs_reaped,
};
