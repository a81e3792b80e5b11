/* What runs in the guest's kernel. The hooks for files are on functions that only a change that has succeeded
 * reaches, or one that is already permitted. */
#include <linux/bpf.h>
#include <linux/magic.h>
#include <linux/mman.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "guest/bpf/events.h"
#include "guest/bpf/kernel.h"

enum { PROCESSES_MAX = 32768, WRITTEN_MAX = 8192 };
enum { NAME_MASK = 255, PATHS_MAX = 8192, WALK_STEPS = PATHS_MAX, ROOT_CGROUP = 1 };

/* One file as one program has written it. The hash of a name covers its folder too. */
struct writing {
	uint64_t since, inode, round;
	uint32_t owner, device, generation, name;
};

/* Room to put an event together. Paths are written from their end, so it is filled backwards from PATHS_MAX.
 */
struct desk {
	uint64_t busy, at;
	struct dentry *dentry;
	struct mount *mount; /* NULL to stop at the top of the file system */
	uint64_t whole;
	char bytes[sizeof(struct bpf_event) + PROBE_BODY_MAX];
};

char LICENSE[] SEC("license") = "Dual MIT/GPL";
struct bpf_shared shared;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, BPF_RING_BYTES);
} ring SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, PROCESSES_MAX);
	__type(key, uint32_t);
	__type(value, struct bpf_process);
} processes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, WRITTEN_MAX);
	__type(key, struct writing);
	__type(value, uint8_t);
} written SEC(".maps");

/* The mount that each thread last asked to change, since a dentry alone has no absolute path. */
struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, uint64_t);
} mounts SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__uint(key_size, sizeof(uint32_t));
	__uint(value_size, sizeof(struct desk));
} desks SEC(".maps");

static __always_inline void lose(void)
{
	__sync_fetch_and_add(&shared.lost, 1);
}

static __always_inline uint32_t own_pid(void)
{
	return (uint32_t)(bpf_get_current_pid_tgid() >> 32);
}

static __always_inline struct bpf_process *reported(void)
{
	const uint32_t pid = own_pid();
	struct bpf_process *p = shared.reporting ? bpf_map_lookup_elem(&processes, &pid) : NULL;

	/* Until a command's first exec, it is the init that works. */
	return p && (p->owner || p->flags) ? p : NULL;
}

static __always_inline void describe(struct bpf_event *event, const struct bpf_process *p, uint8_t type,
				     uint32_t number)
{
	__builtin_memset(event, 0, sizeof(*event));
	event->when = bpf_ktime_get_ns();
	event->pid = p->owner;
	event->number = number;
	event->type = type;
	event->flags = (uint8_t)p->flags;
}

static __always_inline void send(void *event, uint64_t size)
{
	if (bpf_ringbuf_output(&ring, event, size, 0) < 0)
		lose();
}

static __always_inline void send_number(const struct bpf_process *p, uint8_t type, uint32_t number)
{
	struct bpf_event event;

	describe(&event, p, type, number);
	send(&event, sizeof(event));
}

static __always_inline struct desk *own_desk(void)
{
	const uint32_t first = 0;

	return bpf_map_lookup_elem(&desks, &first);
}

/* It is busy only if the kernel has preempted another of these programs. */
static __always_inline struct desk *take_desk(void)
{
	struct desk *desk = own_desk();

	if (!desk || desk->busy) {
		lose();
		return NULL;
	}
	desk->busy = true;
	return desk;
}

SEC("tp_btf/sched_process_fork")
int on_fork(void **args)
{
	const struct task_struct *child = args[1];
	const uint32_t pid = own_pid(), new = (uint32_t)child->tgid;
	const struct bpf_process *p = new == pid ? NULL : bpf_map_lookup_elem(&processes, &pid);

	if (p && bpf_map_update_elem(&processes, &new, p, BPF_ANY) < 0)
		lose();
	return 0;
}

/* A runtime gives a container its cgroup and its mounts before the first program, and is in neither when it
 * starts its own. */
static __always_inline bool starts_container(const struct task_struct *task)
{
	return bpf_get_current_cgroup_id() != ROOT_CGROUP &&
	       task->nsproxy->mnt_ns->ns.inum != shared.own_mounts;
}

static __always_inline void send_exec(const struct bpf_process *p, const struct mm_struct *mm)
{
	struct desk *desk = take_desk();
	uint64_t len = mm->arg_end - mm->arg_start;
	struct bpf_event *event;

	if (!desk)
		return;
	event = (struct bpf_event *)desk->bytes;
	describe(event, p, PROBE_EXEC, p->parent);
	if (len > PROBE_BODY_MAX)
		event->flags |= PROBE_CUT_SHORT;
	barrier_var(len);
	if (len > PROBE_BODY_MAX)
		len = PROBE_BODY_MAX;
	if (bpf_probe_read_user(event + 1, (uint32_t)len, (const void *)mm->arg_start) < 0) {
		event->flags |= PROBE_CUT_SHORT;
		len = 0;
	}
	send(event, sizeof(*event) + len);
	desk->busy = false;
}

SEC("tp_btf/sched_process_exec")
int on_exec(void **args)
{
	const struct task_struct *task = args[0];
	const uint32_t pid = own_pid();
	struct bpf_process *p = bpf_map_lookup_elem(&processes, &pid);

	if (!p && starts_container(task)) {
		struct bpf_process first;

		__builtin_memset(&first, 0, sizeof(first));
		first.flags = PROBE_IN_CONTAINER;
		if (bpf_map_update_elem(&processes, &pid, &first, BPF_ANY) < 0)
			lose();
		p = bpf_map_lookup_elem(&processes, &pid);
	}
	if (!p || !shared.reporting)
		return 0;
	if (p->owner != pid)
		p->parent = p->owner;
	p->owner = pid;
	p->since = bpf_ktime_get_ns();
	send_exec(p, task->mm);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(void **args)
{
	const struct task_struct *task = args[0];
	const uint32_t pid = own_pid();
	const struct bpf_process *found =
		task->signal->live.counter ? NULL : bpf_map_lookup_elem(&processes, &pid);
	struct bpf_process p;
	uint32_t code;

	if (!found)
		return 0;
	p = *found;
	/* Two threads may each find that they are the last; only one can delete. */
	if (bpf_map_delete_elem(&processes, &pid) < 0 || p.owner != pid || !shared.reporting)
		return 0;
	code = (uint32_t)BPF_CORE_READ(task, exit_code);
	if (task->signal->flags & SIGNAL_GROUP_EXIT)
		code = (uint32_t)task->signal->group_exit_code;
	send_number(&p, PROBE_EXIT, code & 0x7f ? 128 + (code & 0x7f) : code >> 8 & 0xff);
	return 0;
}

static __always_inline struct mount *mount_of(uint64_t mnt)
{
	return (struct mount *)(mnt - bpf_core_field_offset(struct mount, mnt));
}

/* Such as that of a memfd, or those through which an overlay reaches its layers. */
static __always_inline bool is_internal(struct mount *mount)
{
	return BPF_CORE_READ(mount, mnt_ns) == MNT_NS_INTERNAL;
}

/* Goes up by one name or one mount. Returns 1 to stop. */
static long climb(uint32_t step, void *unused)
{
	struct desk *desk = own_desk();
	struct dentry *dentry, *parent;
	struct mount *mount;
	uint64_t len, at;

	(void)step;
	(void)unused;
	if (!desk)
		return 1;
	dentry = desk->dentry;
	mount = desk->mount;
	parent = BPF_CORE_READ(dentry, d_parent);
	if (mount && dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
		desk->dentry = BPF_CORE_READ(mount, mnt_mountpoint);
		desk->mount = BPF_CORE_READ(mount, mnt_parent);
		desk->whole = desk->mount == mount;
		return desk->whole & 1;
	}
	if (dentry == parent) {
		desk->whole = true;
		return 1;
	}
	len = BPF_CORE_READ(dentry, d_name.len) & NAME_MASK;
	at = desk->at - len - 1;
	if (at < sizeof(struct bpf_event) + 1 || at > PATHS_MAX)
		return 1;
	desk->bytes[at] = '/';
	bpf_probe_read_kernel(desk->bytes + at + 1, (uint32_t)len, BPF_CORE_READ(dentry, d_name.name));
	desk->at = at;
	desk->dentry = parent;
	return 0;
}

static __always_inline bool put_path(struct desk *desk, struct mount *mount, struct dentry *dentry)
{
	desk->mount = mount;
	desk->dentry = dentry;
	desk->whole = false;
	bpf_loop(WALK_STEPS, climb, NULL, 0);
	return desk->whole;
}

static __always_inline bool put_separator(struct desk *desk)
{
	const uint64_t at = desk->at - 1;

	if (at > PATHS_MAX)
		return false;
	desk->bytes[at] = 0;
	desk->at = at;
	return true;
}

/* A file of the workspace is named from its top, wherever a container has it mounted. */
static __always_inline void send_paths(const struct bpf_process *p, uint8_t type, struct mount *mount,
				       struct dentry *from, struct dentry *to)
{
	struct desk *desk = take_desk();
	struct bpf_event event;
	uint64_t at;
	bool whole;

	if (!desk)
		return;
	describe(&event, p, type, 0);
	if (from->d_sb->s_dev == shared.workspace) {
		event.in_workspace = true;
		mount = NULL;
	}
	desk->at = PATHS_MAX;
	whole = (type != PROBE_RENAME || (put_path(desk, mount, to) && put_separator(desk))) &&
		put_path(desk, mount, from);
	at = desk->at - sizeof(event);
	barrier_var(at);
	if (whole && at <= PATHS_MAX) {
		bpf_probe_read_kernel(desk->bytes + at, sizeof(event), &event);
		send(desk->bytes + at, PATHS_MAX - at);
	} else {
		lose();
	}
	desk->busy = false;
}

static __always_inline bool holds_files(const struct super_block *sb)
{
	const unsigned long magic = sb->s_magic;

	return magic != PROC_SUPER_MAGIC && magic != SYSFS_MAGIC && magic != CGROUP2_SUPER_MAGIC &&
	       magic != DEVPTS_SUPER_MAGIC;
}

/* Notes that p writes the file, and tells whether that is news. */
static __always_inline bool note_write(const struct bpf_process *p, const struct dentry *dentry,
				       const struct inode *inode, bool created)
{
	const unsigned kind = inode->i_mode & MODE_KIND;
	const uint8_t yes = 1;
	struct writing key;

	if ((kind != MODE_REGULAR && kind != MODE_LINK) || !dentry->d_hash.pprev ||
	    !holds_files(dentry->d_sb))
		return false;
	key = (struct writing){ .since = p->since,
				.inode = inode->i_ino,
				.round = shared.round,
				.owner = p->owner,
				.device = dentry->d_sb->s_dev,
				.generation = inode->i_generation,
				.name = dentry->d_name.hash };
	if (!created && bpf_map_lookup_elem(&written, &key))
		return false;
	bpf_map_update_elem(&written, &key, &yes, BPF_ANY);
	return true;
}

static __always_inline void write_file(const struct file *file)
{
	const struct bpf_process *p = reported();
	struct dentry *dentry = file->f_path.dentry;
	struct mount *mount;

	if (!p || !note_write(p, dentry, dentry->d_inode, false))
		return;
	mount = mount_of((uint64_t)BPF_CORE_READ(file, f_path.mnt));
	if (!is_internal(mount))
		send_paths(p, PROBE_WRITE, mount, dentry, NULL);
}

SEC("fentry/security_file_permission")
int on_access(void **args)
{
	if ((uint64_t)args[1] & MAY_WRITE)
		write_file(args[0]);
	return 0;
}

SEC("fentry/security_mmap_file")
int on_map(void **args)
{
	if ((uint64_t)args[1] & PROT_WRITE && (uint64_t)args[2] & MAP_SHARED && args[0])
		write_file(args[0]);
	return 0;
}

SEC("fentry/mnt_want_write")
int on_intent(void **args)
{
	uint64_t mnt, *slot;

	if (!reported() || bpf_probe_read_kernel(&mnt, sizeof(mnt), args) < 0 || is_internal(mount_of(mnt)))
		return 0;
	slot = bpf_task_storage_get(&mounts, bpf_get_current_task_btf(), NULL,
				    BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (slot)
		*slot = mnt;
	else
		lose();
	return 0;
}

/* NULL for what an overlay does to its layers on the way. */
static __always_inline struct mount *intended_mount(const struct dentry *dentry)
{
	const uint64_t *slot = bpf_task_storage_get(&mounts, bpf_get_current_task_btf(), NULL, 0);
	struct mount *mount = slot ? mount_of(*slot) : NULL;

	return mount && BPF_CORE_READ(mount, mnt.mnt_sb) == BPF_CORE_READ(dentry, d_sb) &&
			       holds_files(dentry->d_sb)
		       ? mount
		       : NULL;
}

static __always_inline void write_name(struct dentry *dentry, const struct inode *inode, bool created)
{
	const struct bpf_process *p = reported();
	struct mount *mount = p ? intended_mount(dentry) : NULL;

	if (mount && note_write(p, dentry, inode, created))
		send_paths(p, PROBE_WRITE, mount, dentry, NULL);
}

SEC("fentry/d_instantiate")
int on_create(void **args)
{
	write_name(args[0], args[1], true);
	return 0;
}

/* Its four arguments are followed by its result. */
SEC("fexit/notify_change")
int on_change(void **args)
{
	struct dentry *dentry = args[1];
	const struct iattr *change = args[2];

	if (!(int)(long)args[4] && change->ia_valid & ATTR_MODE)
		write_name(dentry, dentry->d_inode, false);
	return 0;
}

/* The last of its five arguments is the open file, if there is one. */
SEC("fexit/do_truncate")
int on_truncate(void **args)
{
	struct dentry *dentry = args[1];
	const struct file *file = args[4];

	if ((int)(long)args[5])
		return 0;
	if (file)
		write_file(file);
	else
		write_name(dentry, dentry->d_inode, false);
	return 0;
}

static __always_inline void change_name(uint8_t type, struct dentry *from, struct dentry *to)
{
	const struct bpf_process *p = reported();
	struct mount *mount = p ? intended_mount(from) : NULL;

	if (mount)
		send_paths(p, type, mount, from, to);
}

SEC("fentry/d_delete")
int on_delete(void **args)
{
	change_name(PROBE_DELETE, args[0], NULL);
	return 0;
}

SEC("fentry/d_move")
int on_rename(void **args)
{
	change_name(PROBE_RENAME, args[0], args[1]);
	return 0;
}

SEC("fentry/d_exchange")
int on_exchange(void **args)
{
	change_name(PROBE_RENAME, args[0], args[1]);
	change_name(PROBE_RENAME, args[1], args[0]);
	return 0;
}
