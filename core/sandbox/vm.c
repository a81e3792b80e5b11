#include "sandbox/vm.h"

#include <sys/socket.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/sock.h"
#include "sandbox/copy.h"
#include "sandbox/qmp.h"
#include "sandbox/remains.h"

enum { STATE_MAX = 64 << 20 };

struct vm {
	pid_t pid;
	struct qmp qmp;
	struct vm_watch *watch;
	int console; /* the guest's console and QEMU's stderr, read only to explain a failure */
};

/* Collects QEMU's descriptors, and the first failure to open one. */
struct launch {
	struct jail jail;
	struct strv paths;
	struct err *e;
	int failure;
};

static int pass_file(struct launch *l, const char *dir, const char *name, int flags, bool by_path)
{
	const char *path;
	int fd;

	strv_own(&l->paths, dir ? xformat("%s/%s", dir, name) : xstrdup(name));
	path = l->paths.v[l->paths.n - 1];
	fd = open(path, flags | O_CLOEXEC);
	if (fd < 0)
		l->failure = err_set(l->e, -errno, "open %s", path);
	return jail_pass(&l->jail, fd, by_path ? path : NULL);
}

static int pass_socket(struct launch *l, int *ours)
{
	int theirs, r = sock_pair(ours, &theirs);

	if (r < 0)
		l->failure = err_set(l->e, r, "connect to QEMU");
	return jail_pass(&l->jail, theirs, NULL);
}

/* It never blocks the writer, and holds little: a guest cannot fill the host's disk through it. */
static int pass_console(struct launch *l, int *ours)
{
	int ends[2] = { -1, -1 };

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		l->failure = err_set(l->e, -errno, "connect to QEMU");
	*ours = ends[0];
	jail_pass(&l->jail, fcntl(ends[1], F_DUPFD_CLOEXEC, 3), NULL);
	jail_pass(&l->jail, fcntl(ends[1], F_DUPFD_CLOEXEC, 3), NULL);
	return jail_pass(&l->jail, ends[1], NULL);
}

/* Returns the stream. */
static int launch(struct sandbox *sb, const char *template, const char *store, bool boot, struct err *e)
{
	struct launch l = { .jail = { .rdwr_is_stdin = true, .kvm = sb->spec.tier->accelerated }, .e = e };
	const char *origin = template ? template : store;
	const int access = template ? O_RDONLY : O_RDWR;
	AUTO_FREE char *stub = xformat("%s/stub", origin);
	AUTO_STRV struct strv argv = { 0 };
	struct vm_devices devices = { 0 };
	struct vm *vm = sb->own;
	AUTO_FD int stream = -1, watch = -1;

	pass_file(&l, origin, "ram", access, false);
	devices.console = pass_console(&l, &vm->console);
	devices.monitor = pass_socket(&l, &vm->qmp.fd);
	devices.watch = pass_socket(&l, &watch);
	devices.stream = pass_socket(&l, &stream);
	devices.kernel =
		pass_file(&l, NULL, file_exists(AT_FDCWD, stub) ? stub : sb->spec.kernel, O_RDONLY, true);
	devices.image = pass_file(&l, NULL, sb->spec.image, O_RDONLY, false);
	devices.disk = pass_file(&l, origin, "disk", access, false);
	if (template)
		devices.overlay = pass_file(&l, store, "overlay", O_RDWR, false);
	if (boot)
		devices.initrd = pass_file(&l, sb->dir.path, "initrd", O_RDONLY, true);
	vm_command(&sb->spec, &devices, &argv);
	l.jail.argv = strv_items(&argv);
	vm->pid = l.failure < 0 ? l.failure : jail_start(&l.jail, e);
	if (vm->pid > 0)
		vm->watch = vm_watch_start(fd_take(&watch), fd_take(&l.jail.fds[devices.console]), e);
	for (size_t i = 0; i < l.jail.fd_count; i++)
		fd_drop(&l.jail.fds[i]);
	strv_free(&l.paths);
	return vm->watch ? fd_take(&stream) : e->code;
}

/* Starts to move the devices' state, and perhaps the RAM, in or out. Returns the socket that it moves
 * through. */
static int migrate(struct vm *vm, const char *command, bool ram, struct err *e)
{
	AUTO_FREE char *capabilities =
		xformat("{\"capabilities\":[{\"capability\":\"x-ignore-shared\",\"state\":%s},"
			"{\"capability\":\"events\",\"state\":true}]}",
			ram ? "false" : "true");
	AUTO_FD int ours = -1, theirs = -1;
	int r = sock_pair(&ours, &theirs);

	if (r < 0)
		return err_set(e, r, "connect to QEMU");
	if (ram &&
	    qmp_post(&vm->qmp, "migrate-set-parameters", "{\"max-bandwidth\":1099511627776}", -1, e) < 0)
		return e->code;
	if (qmp_post(&vm->qmp, "migrate-set-capabilities", capabilities, -1, e) < 0 ||
	    qmp_post(&vm->qmp, "getfd", "{\"fdname\":\"state\"}", theirs, e) < 0 ||
	    qmp_run(&vm->qmp, command, "{\"uri\":\"fd:state\"}", -1, e) < 0)
		return e->code;
	return fd_take(&ours);
}

static int read_part(const char *dir, const char *name, struct buf *out, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);

	return file_read(AT_FDCWD, path, STATE_MAX, out, e);
}

static int write_part(const char *dir, const char *name, const struct buf *data, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);

	return file_replace(AT_FDCWD, path, data->data, data->len, 0600, e);
}

static int start_clone(struct sandbox *sb, const char *template, const char *store, struct err *e)
{
	AUTO_BUF struct buf overlay = { 0 }, state = { 0 };
	AUTO_FD int stream = -1, incoming = -1;
	struct vm *vm = sb->own;

	if (read_part(template, "overlay", &overlay, e) < 0 ||
	    write_part(store, "overlay", &overlay, e) < 0 || read_part(template, "state", &state, e) < 0)
		return e->code;
	stream = launch(sb, template, store, false, e);
	incoming = stream < 0 ? stream : migrate(vm, "migrate-incoming", false, e);
	if (incoming < 0)
		return incoming;
	/* If QEMU stops reading, it says why below. */
	fd_write_all(incoming, state.data, state.len);
	shutdown(incoming, SHUT_WR);
	if (qmp_await_migration(&vm->qmp, e) < 0 || qmp_run(&vm->qmp, "cont", NULL, -1, e) < 0)
		return e->code;
	return fd_take(&stream);
}

static void vm_new(struct sandbox *sb)
{
	struct vm *vm = xalloc(sizeof(*vm));

	*vm = (struct vm){ .qmp.fd = -1, .console = -1 };
	sb->own = vm;
}

static int vm_start(struct sandbox *sb, const char *template, struct err *e)
{
	AUTO_FREE char *store = sandbox_store(sb), *initrd = scratch_path(&sb->dir, "initrd");

	vm_new(sb);
	if (template)
		return start_clone(sb, template, store, e);
	if (vm_make_files(&sb->spec, store, e) < 0 || vm_make_initrd(sb->spec.modules, initrd, e) < 0)
		return e->code;
	return launch(sb, NULL, store, true, e);
}

static int vm_freeze(struct sandbox *sb, struct err *e)
{
	AUTO_FREE char *store = sandbox_store(sb);
	AUTO_BUF struct buf state = { 0 };
	struct vm *vm = sb->own;
	AUTO_FD int outgoing =
		qmp_run(&vm->qmp, "stop", NULL, -1, e) < 0 ? e->code : migrate(vm, "migrate", false, e);
	int r;

	if (outgoing < 0)
		return outgoing;
	r = fd_slurp(outgoing, STATE_MAX, &state);
	if (r < 0)
		return err_set(e, r, "read the machine's state");
	if (qmp_await_migration(&vm->qmp, e) < 0)
		return e->code;
	proc_end(&vm->pid);
	return vm_make_stub(sb->spec.kernel, store, e) < 0 ? e->code : write_part(store, "state", &state, e);
}

static int save_memory(struct vm *vm, int dir, struct err *e)
{
	AUTO_FD int file = openat(dir, "memory", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	AUTO_FD int outgoing =
		file < 0 ? err_set(e, -errno, "save the memory") : migrate(vm, "migrate", true, e);
	int r, moved;

	if (outgoing < 0)
		return outgoing;
	r = fd_copy(outgoing, file);
	/* QEMU refuses to go on until it has closed the stream, which is after its last event. */
	for (char rest[1 << 16]; r < 0 && fd_read_some(outgoing, rest, sizeof(rest)) > 0;)
		continue;
	moved = qmp_await_migration(&vm->qmp, e);
	return r < 0 ? err_set(e, r, "save the memory") : moved;
}

/* Stopping makes QEMU write out what it holds of the overlay. */
static int vm_save(struct sandbox *sb, const char *dir, bool memory, struct err *e)
{
	AUTO_FREE char *overlay = scratch_path(&sb->dir, "store/overlay");
	AUTO_FD int to = dir_open(AT_FDCWD, dir, e);
	struct vm *vm = sb->own;

	if (to < 0 || qmp_run(&vm->qmp, "stop", NULL, -1, e) < 0 ||
	    copy_file(AT_FDCWD, overlay, to, "overlay", e) < 0 ||
	    share_file(sb->template, "disk", to, "disk", e) < 0 ||
	    share_file(AT_FDCWD, sb->spec.image, to, "image", e) < 0 ||
	    share_file(AT_FDCWD, sb->spec.kernel, to, "kernel", e) < 0 ||
	    share_file(AT_FDCWD, sb->spec.modules, to, "modules", e) < 0 ||
	    file_replace(to, "needs", "", 0, 0600, e) < 0)
		return e->code;
	return memory ? save_memory(vm, to, e) : 0;
}

static int load_memory(struct vm *vm, int dir, struct err *e)
{
	AUTO_FD int file = openat(dir, "memory", O_RDONLY | O_CLOEXEC);
	AUTO_FD int incoming =
		file < 0 ? err_set(e, -errno, "load the memory") : migrate(vm, "migrate-incoming", true, e);

	if (incoming < 0)
		return incoming;
	/* If QEMU stops reading, it says why below. */
	fd_copy(file, incoming);
	shutdown(incoming, SHUT_WR);
	return qmp_await_migration(&vm->qmp, e) < 0 ? e->code : qmp_run(&vm->qmp, "cont", NULL, -1, e);
}

/* The sandbox's own folder stands in for a template. */
static int vm_load(struct sandbox *sb, const char *dir, bool memory, struct err *e)
{
	static const char *const parts[] = { "image", "kernel", "modules", "disk" };
	AUTO_FREE char *store = sandbox_store(sb), *initrd = scratch_path(&sb->dir, "initrd");
	AUTO_FD int from = dir_open(AT_FDCWD, dir, e), stream = -1;

	vm_new(sb);
	sb->template = from < 0 ? from : dir_open(AT_FDCWD, sb->dir.path, e);
	if (sb->template <0)
		return e->code;
	for (size_t i = 0; i < COUNT(parts); i++) {
		if (share_file(from, parts[i], sb->template, parts[i], e) < 0)
			return e->code;
		strv_own(&sb->paths, scratch_path(&sb->dir, parts[i]));
	}
	sb->spec.image = sb->paths.v[0];
	sb->spec.kernel = sb->paths.v[1];
	sb->spec.modules = sb->paths.v[2];
	if (copy_file(from, "overlay", sb->template, "store/overlay", e) < 0 ||
	    vm_make_ram(&sb->spec, sb->dir.path, e) < 0 ||
	    (!memory && vm_make_initrd(sb->spec.modules, initrd, e) < 0))
		return e->code;
	stream = launch(sb, sb->dir.path, store, !memory, e);
	if (stream >= 0 && memory && load_memory(sb->own, from, e) < 0)
		return e->code;
	return fd_take(&stream);
}

static int vm_salvage(int dir, const char *template, const struct sandbox_spec *spec, struct err *e)
{
	AUTO_FREE char *disk = template ? xformat("%s/disk", template) : NULL;

	if (remains_link(dir, "overlay", "store/overlay", e) < 0 || remains_link(dir, "disk", disk, e) < 0 ||
	    remains_link(dir, "image", spec->image, e) < 0 ||
	    remains_link(dir, "kernel", spec->kernel, e) < 0)
		return e->code;
	return remains_link(dir, "modules", spec->modules, e);
}

/* A run waits for the waking, so that waits for nothing: the stream holds what comes early. */
static int vm_idle(struct sandbox *sb, bool idle, struct err *e)
{
	struct vm *vm = sb->own;

	return idle ? qmp_run(&vm->qmp, "stop", NULL, -1, e) : qmp_post(&vm->qmp, "cont", NULL, -1, e);
}

static pid_t vm_process(const struct sandbox *sb)
{
	return ((const struct vm *)sb->own)->pid;
}

static int vm_console(const struct sandbox *sb)
{
	return sb->own ? ((const struct vm *)sb->own)->console : -1;
}

static char *vm_image_suffix(void)
{
	return xstrdup("squashfs");
}

static void vm_stop(struct sandbox *sb)
{
	struct vm *vm = TAKE(sb->own);

	if (!vm)
		return;
	proc_end(&vm->pid);
	vm_watch_end(vm->watch);
	qmp_close(&vm->qmp);
	fd_drop(&vm->console);
	free(vm);
}

const struct backend backend_vm = {
	.needs_kernel = true,
	.image_suffix = vm_image_suffix,
	.import = vm_import,
	.fingerprint = vm_fingerprint,
	.start = vm_start,
	.freeze = vm_freeze,
	.save = vm_save,
	.load = vm_load,
	.salvage = vm_salvage,
	.idle = vm_idle,
	.process = vm_process,
	.console = vm_console,
	.stop = vm_stop,
};
