#include "sandbox/filter.h"

#include <sched.h>
#include <seccomp.h>
#include <sys/socket.h>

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

/* What else compilers, package managers, servers and debuggers use. Its reach ends at the namespaces. */
static const char inside_namespaces[] =
	"accept accept4 alarm bind cachestat capset chdir chmod chown chroot connect creat execveat fchdir "
	"fchmod "
	"fchmodat fchmodat2 fchown fchownat fcntl fgetxattr flistxattr fork fremovexattr fsetxattr futimesat "
	"get_robust_list get_thread_area getdents getitimer getpgid getsid getxattr inotify_add_watch "
	"inotify_init "
	"inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents io_pgetevents io_setup io_submit "
	"ioctl "
	"ioprio_get ioprio_set kill landlock_add_rule landlock_create_ruleset landlock_restrict_self lchown "
	"lgetxattr link linkat listen listxattr llistxattr lremovexattr lsetxattr mkdir mkdirat mknod "
	"mknodat mlock2 "
	"mlockall mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget "
	"msgrcv msgsnd "
	"munlockall open openat openat2 personality pidfd_open pidfd_send_signal pkey_alloc pkey_free "
	"pkey_mprotect "
	"prlimit64 process_vm_readv process_vm_writev ptrace readahead recvmmsg removexattr rename renameat "
	"renameat2 "
	"rmdir rt_sigqueueinfo rt_tgsigqueueinfo sched_get_priority_max sched_get_priority_min sched_getattr "
	"sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr "
	"sched_setparam "
	"sched_setscheduler seccomp semctl semget semop semtimedop sendfile sendmmsg set_mempolicy "
	"set_thread_area "
	"setfsgid setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid "
	"setrlimit "
	"setsid setuid setxattr shmat shmctl shmdt shmget splice symlink symlinkat "
	"sync_file_range syncfs "
	"tee tgkill timer_getoverrun timer_gettime times tkill truncate unlink unlinkat utime utimensat "
	"utimes vfork "
	"vmsplice wait4 waitid";

/* Refused with the answer that programs expect of a system on which they lack the right. */
static const char privileged[] = "add_key bpf clock_settime keyctl mount perf_event_open pivot_root reboot "
				 "request_key setdomainname sethostname setns settimeofday umount2 unshare";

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

int filter_sandbox(struct err *e)
{
	/* Not AF_VSOCK, which no network namespace holds back, nor the rare ones. */
	static const unsigned families[] = { AF_UNIX, AF_INET, AF_INET6, AF_NETLINK };
	const scmp_datum_t namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET |
					CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
	struct rules r = { .ctx = seccomp_init(SCMP_ACT_ERRNO(ENOSYS)) };

	if (r.ctx) {
		seccomp_attr_set(r.ctx, SCMP_FLTATR_CTL_NNP, 0);
		seccomp_attr_set(r.ctx, SCMP_FLTATR_CTL_SSB, 1);
	}
	add_names(&r, SCMP_ACT_ALLOW, own_business, sizeof(own_business));
	add_names(&r, SCMP_ACT_ALLOW, inside_namespaces, sizeof(inside_namespaces));
	add_names(&r, SCMP_ACT_ERRNO(EPERM), privileged, sizeof(privileged));
	/* It would write out every file system of the host's. */
	add(&r, SCMP_ACT_ERRNO(0), SCMP_SYS(sync), 0, NULL);
	allow_if(&r, SCMP_SYS(clone), SCMP_A0(SCMP_CMP_MASKED_EQ, namespaces, 0));
	allow_if(&r, SCMP_SYS(socketpair), SCMP_A0(SCMP_CMP_EQ, AF_UNIX));
	for (size_t i = 0; i < COUNT(families); i++)
		allow_if(&r, SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, families[i]));
	return load(&r, e);
}
