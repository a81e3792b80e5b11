#include "sandbox/filter.h"

#include <sched.h>
#include <seccomp.h>

#include "base/fs.h"

/* What any threaded program needs, and that reaches nothing but its own memory and descriptors.
 * A name that this libseccomp does not know is left out, and so refused. */
static const char own_business[] =
	"access arch_prctl brk capget clock_getres clock_gettime clock_nanosleep close close_range "
	"copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 "
	"epoll_wait eventfd eventfd2 execve exit exit_group faccessat faccessat2 fadvise64 fallocate "
	"fdatasync flock fstat fstatfs fsync ftruncate futex futex_waitv get_mempolicy getcpu getcwd "
	"getdents64 getegid geteuid getgid getgroups getpeername getpgrp getpid getppid getpriority "
	"getrandom "
	"getresgid getresuid getrlimit getrusage getsockname getsockopt gettid gettimeofday getuid lseek "
	"lstat madvise mbind membarrier memfd_create mincore mlock mmap mprotect mremap msync munlock munmap "
	"nanosleep newfstatat pause pipe pipe2 poll ppoll prctl pread64 preadv preadv2 pselect6 pwrite64 "
	"pwritev pwritev2 read readlink readlinkat readv recvfrom recvmsg restart_syscall rseq rt_sigaction "
	"rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_getaffinity "
	"sched_yield select sendmsg sendto set_robust_list set_tid_address setitimer setsockopt shutdown "
	"sigaltstack signalfd signalfd4 stat statfs statx sysinfo time timer_create timer_delete "
	"timer_settime timerfd_create timerfd_gettime timerfd_settime umask uname write writev";

struct rules {
	scmp_filter_ctx ctx;
	int failure;
};

static void add(struct rules *r, uint32_t action, int call, unsigned count, const struct scmp_arg_cmp *when)
{
	int result = r->ctx ? seccomp_rule_add_array(r->ctx, action, call, count, when) : -ENOMEM;

	if (result < 0)
		r->failure = result;
}

static void allow_if(struct rules *r, int call, struct scmp_arg_cmp when)
{
	add(r, SCMP_ACT_ALLOW, call, 1, &when);
}

static void add_names(struct rules *r, uint32_t action, const char *list, size_t size)
{
	AUTO_STRV struct strv names = { 0 };

	strv_split(&names, list, size - 1, ' ');
	for (size_t i = 0; i < names.n; i++) {
		int call = seccomp_syscall_resolve_name(names.v[i]);

		if (call >= 0)
			add(r, action, call, 0, NULL);
	}
}

static int load(struct rules *r, struct err *e)
{
	if (r->failure == 0)
		r->failure = seccomp_load(r->ctx);
	seccomp_release(r->ctx);
	return r->failure < 0 ? err_set(e, r->failure, "load the seccomp filter") : 0;
}

int filter_jail(bool rdwr_is_stdin, struct err *e)
{
	/* Not F_SETOWN, which aims signals at other processes. */
	static const unsigned fcntls[] = { F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD,    F_SETFD,
					   F_GETFL, F_SETFL,         F_ADD_SEALS };
	/* The requests of KVM, and of descriptors in general: FIONREAD, FIONBIO. */
	static const unsigned ioctls[][2] = { { 0xff00, 0xae00 }, { ~0U, 0x541b }, { ~0U, 0x5421 } };
	struct rules r = { .ctx = seccomp_init(SCMP_ACT_ERRNO(ENOSYS)) };
	const scmp_datum_t self = (scmp_datum_t)getpid();

	add_names(&r, SCMP_ACT_ALLOW, own_business, sizeof(own_business));
	allow_if(&r, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD));
	allow_if(&r, SCMP_SYS(kill), SCMP_A0(SCMP_CMP_EQ, self));
	allow_if(&r, SCMP_SYS(tgkill), SCMP_A0(SCMP_CMP_EQ, self));
	allow_if(&r, SCMP_SYS(prlimit64), SCMP_A0(SCMP_CMP_EQ, 0));
	for (size_t i = 0; i < COUNT(fcntls); i++)
		allow_if(&r, SCMP_SYS(fcntl), SCMP_A1(SCMP_CMP_EQ, fcntls[i]));
	for (size_t i = 0; i < COUNT(ioctls); i++)
		allow_if(&r, SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, ioctls[i][0], ioctls[i][1]));
	if (rdwr_is_stdin) {
		/* Failing with error 0 is returning 0. */
		add(&r, SCMP_ACT_ERRNO(0), SCMP_SYS(openat), 1, &SCMP_A2(SCMP_CMP_EQ, O_RDWR));
		allow_if(&r, SCMP_SYS(openat), SCMP_A2(SCMP_CMP_NE, O_RDWR));
	} else {
		add(&r, SCMP_ACT_ALLOW, SCMP_SYS(openat), 0, NULL);
	}
	return load(&r, e);
}
