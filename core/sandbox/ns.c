#include "sandbox/ns.h"

#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/sock.h"
#include "base/text.h"
#include "sandbox/cgroup.h"
#include "sandbox/filter.h"
#include "sandbox/ns_room.h"
#include "sandbox/userns.h"
#include "wire/layout.h"

enum { PROCESSES_MAX = 4096 + GUEST_SPARE_PROCESSES };

struct ns {
	pid_t init;
	int console; /* what the init says when it fails */
	struct cgroup cgroup;
	struct room_guard *room;
};

struct launch {
	const struct sandbox *sb;
	const char *store, *template;
	int fds[GUEST_STREAM_FD + 1];
	int join_failure;
};

/* So that nproc, and with it make -j, agrees with the quota. Sandboxes start at different processors. */
static void narrow_cpus(unsigned wanted)
{
	cpu_set_t have, keep;
	unsigned skip;

	if (sched_getaffinity(0, sizeof(have), &have) < 0 || (unsigned)CPU_COUNT(&have) <= wanted)
		return;
	CPU_ZERO(&keep);
	skip = (unsigned)getpid() % (unsigned)CPU_COUNT(&have);
	for (size_t cpu = 0; (unsigned)CPU_COUNT(&keep) < wanted; cpu = (cpu + 1) % CPU_SETSIZE) {
		if (CPU_ISSET(cpu, &have) && skip)
			skip--;
		else if (CPU_ISSET(cpu, &have))
			CPU_SET(cpu, &keep);
	}
	sched_setaffinity(0, sizeof(keep), &keep);
}

static void join_limits(void *ctx)
{
	struct launch *l = ctx;
	const struct ns *ns = l->sb->own;

	l->join_failure = cgroup_join(&ns->cgroup);
	if (l->sb->spec.asked & LIMIT_CPUS)
		narrow_cpus(l->sb->spec.cpus);
}

/* An init that is not root inside would lose its capabilities with the exec. */
static int keep_capabilities(void)
{
	struct __user_cap_header_struct head = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2];

	if (syscall(SYS_capget, &head, sets) < 0)
		return -1;
	sets[0].inheritable = sets[0].permitted;
	if (syscall(SYS_capset, &head, sets) < 0)
		return -1;
	for (unsigned long cap = 0; cap < 32; cap++)
		if (prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, cap, 0, 0) < 0)
			return -1;
	return 0;
}

static int become_init(void *ctx, struct err *e)
{
	const struct launch *l = ctx;
	struct rlimit processes;

	if (l->join_failure < 0)
		return err_set(e, l->join_failure, "join the sandbox's cgroup");
	if (ns_enter_root(&l->sb->spec, l->store, l->template, e) < 0)
		return e->code;
	/* The kernel counts by user namespace, so this limit holds without a cgroup too. */
	if (getrlimit(RLIMIT_NPROC, &processes) == 0 && processes.rlim_max > PROCESSES_MAX)
		setrlimit(RLIMIT_NPROC, &(struct rlimit){ PROCESSES_MAX, PROCESSES_MAX });
	/* The host's handler for core dumps is no business of the sandbox's. */
	if (setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0 || setsid() < 0 ||
	    (!userns_ranges()->full && keep_capabilities() < 0) || proc_place_fds(l->fds, COUNT(l->fds)) < 0)
		return err_set(e, -errno, "prepare the sandbox's init");
	proc_reset_signals();
	if (filter_sandbox(e) < 0)
		return e->code;
	execve(GUEST_INIT, (char *const *)ARGV("init", GUEST_SHARED_KERNEL), (char *const[]){ NULL });
	return err_set(e, -errno, "start the sandbox's init");
}

static void set_limits(struct sandbox *sb)
{
	static const char fix[] =
		"no cgroup with that controller is delegated to you; try 'systemd-run --user --scope "
		"wks run ...', or --isolation vm";
	const struct sandbox_spec *spec = &sb->spec;
	const uint64_t limits[CONTROLLERS] = {
		[CONTROL_MEMORY] = spec->asked & LIMIT_MEMORY ? spec->memory : 0,
		[CONTROL_CPU] = spec->asked & LIMIT_CPUS ? spec->cpus : 0,
		[CONTROL_PIDS] = PROCESSES_MAX,
	};
	struct ns *ns = sb->own;

	cgroup_make(&ns->cgroup, limits);
	if (limits[CONTROL_MEMORY] && !ns->cgroup.dirs[CONTROL_MEMORY])
		strv_addf(&sb->warnings, "the memory limit is not enforced: %s", fix);
	if (limits[CONTROL_CPU] && !ns->cgroup.dirs[CONTROL_CPU])
		strv_addf(&sb->warnings, "the cpus limit is not enforced: %s", fix);
}

static int ns_start(struct sandbox *sb, const char *template, struct err *e)
{
	AUTO_FREE char *store = sandbox_store(sb), *layer = xformat("%s/ws", store);
	/* What a snapshot or a template's databases bring along is no growth. */
	const bool furnished = sb->spec.data || file_exists(AT_FDCWD, layer);
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC), stream = -1, theirs = -1, console = -1;
	struct launch l = { .sb = sb, .store = store, .template = template };
	struct ns *ns = xalloc(sizeof(*ns));

	*ns = (struct ns){ .console = -1 };
	sb->own = ns;
	if (null < 0 || sock_pair(&stream, &theirs) < 0 || sock_pair(&ns->console, &console) < 0)
		return err_set(e, -errno, "connect to the sandbox");
	fd_nonblock(ns->console);
	memcpy(l.fds, (const int[]){ null, console, console, theirs }, sizeof(l.fds));
	set_limits(sb);
	ns->init = userns_start(&(struct userns_child){ NS_NAMESPACES, join_limits, become_init, &l }, e);
	if (ns->init < 0)
		return ns->init;
	ns->room = room_guard_new(store, sb->spec.asked & LIMIT_DISK ? sb->spec.disk : 0,
				  furnished ? tree_measure(store) : 0, ns->init, e);
	return ns->room ? fd_take(&stream) : e->code;
}

/* The kernel ends every other process of the sandbox with its init. */
static int ns_freeze(struct sandbox *sb, struct err *e)
{
	struct ns *ns = sb->own;
	const bool ended = room_guard_stop(ns->room, e);

	proc_end(&ns->init);
	return ended ? e->code : 0;
}

static bool ns_was_ended(const struct sandbox *sb, struct err *e)
{
	const struct ns *ns = sb->own;

	return ns && room_guard_stop(ns->room, e);
}

static bool ns_ran_out_of_memory(const struct sandbox *sb)
{
	return cgroup_ran_out_of_memory(&((const struct ns *)sb->own)->cgroup);
}

static pid_t ns_process(const struct sandbox *sb)
{
	return ((const struct ns *)sb->own)->init;
}

static int ns_console(const struct sandbox *sb)
{
	return sb->own ? ((const struct ns *)sb->own)->console : -1;
}

static void ns_stop(struct sandbox *sb)
{
	struct ns *ns = TAKE(sb->own);

	if (!ns)
		return;
	room_guard_free(ns->room);
	proc_end(&ns->init);
	cgroup_remove(&ns->cgroup);
	fd_drop(&ns->console);
	free(ns);
}

static void ns_fingerprint(struct digest *d, bool accelerated)
{
	AUTO_FREE char *ids = ns_image_suffix();

	(void)accelerated;
	digest_text(d, ids);
}

static const char *ns_lacks_root(void)
{
	return userns_ranges()->lack;
}

const struct backend backend_ns = {
	.lacks_root = ns_lacks_root,
	.image_suffix = ns_image_suffix,
	.import = ns_import,
	.fingerprint = ns_fingerprint,
	.start = ns_start,
	.freeze = ns_freeze,
	.save = ns_save,
	.load = ns_load,
	.salvage = ns_salvage,
	.process = ns_process,
	.ran_out_of_memory = ns_ran_out_of_memory,
	.was_ended = ns_was_ended,
	.console = ns_console,
	.stop = ns_stop,
};

const struct tier tier_ns = {
	.name = "ns",
	.summary = "namespaces and seccomp on this kernel: native speed, a weaker wall than a VM",
	.backend = &backend_ns,
	.boot_ms = 30000,
	.probe = ns_probe,
};
