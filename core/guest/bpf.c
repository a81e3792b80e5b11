#include "guest/bpf.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include "base/embed.h"
#include "base/text.h"
#include "guest/bpf/events.h"
#include "guest/guest.h"

enum { PROGRAMS_MAX = 16, KERNEL_MINOR_BITS = 20 };

EMBED(bpf_blob, WKS_BPF_PATH);

static struct bpf_object *object;
static struct bpf_link *links[PROGRAMS_MAX];
static struct ring_buffer *ring;
static struct bpf_shared *shared;
static size_t drained;

static bool is_special(const char *path)
{
	return text_after(path, "/dev/") || text_after(path, "/proc/") || text_after(path, "/sys/");
}

/* Returns false for what is no change to a file that lasts. */
static bool complete_paths(const struct bpf_event *event, const char *paths, size_t len, struct buf *out)
{
	const char *top = event->in_workspace ? workspace_path() : "";
	const size_t first = strnlen(paths, len);

	buf_puts(out, top);
	buf_add(out, paths, first);
	if (first < len) {
		buf_putc(out, 0);
		buf_puts(out, top);
		buf_add(out, paths + first + 1, len - first - 1);
	}
	return out->len && (event->in_workspace || !is_special(out->data));
}

static int on_event(void *ctx, void *item, size_t size)
{
	const struct bpf_event *event = item;
	const char *body = (const char *)(event + 1);
	struct probe_record r = { .type = event->type,
				  .flags = event->flags,
				  .len = (uint16_t)(size - sizeof(*event)),
				  .pid = event->pid,
				  .number = event->number };
	AUTO_BUF struct buf paths = { 0 };

	(void)ctx;
	if (r.type != PROBE_WRITE && r.type != PROBE_DELETE && r.type != PROBE_RENAME) {
		probe_report(r, body, (int64_t)event->when);
	} else if (complete_paths(event, body, r.len, &paths)) {
		r.len = (uint16_t)paths.len;
		probe_report(r, paths.data, (int64_t)event->when);
	}
	/* One ring's worth is all that was there at the start; a flood must not hold the init. */
	drained += size;
	return drained < BPF_RING_BYTES ? 0 : -EAGAIN;
}

static void drain(void)
{
	drained = 0;
	ring_buffer__consume(ring);
	probe_lost((uint32_t)__atomic_exchange_n(&shared->lost, 0, __ATOMIC_RELAXED));
}

static void flushed(void)
{
	shared->round++;
}

static void follow(pid_t pid)
{
	const struct bpf_process unreported = { 0 };
	struct stat st;

	/* Not before, since sealing a template mounts the workspace anew. */
	if (!shared->reporting && workspace_path() && stat(workspace_path(), &st) == 0)
		shared->workspace = major(st.st_dev) << KERNEL_MINOR_BITS | minor(st.st_dev);
	shared->reporting = true;
	if (bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "processes"), &pid, &unreported,
				BPF_ANY) < 0)
		probe_lost(1);
}

static int share(struct err *e)
{
	struct stat mounts;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED,
		      bpf_object__find_map_fd_by_name(object, ".bss"), 0);
	if (shared == MAP_FAILED || stat("/proc/self/ns/mnt", &mounts) < 0)
		return err_set(e, -errno, "share memory with the eBPF programs");
	shared->own_mounts = (uint32_t)mounts.st_ino;
	ring = ring_buffer__new(bpf_object__find_map_fd_by_name(object, "ring"), on_event, NULL, NULL);
	return ring ? 0 : err_set(e, -errno, "map the ring of the eBPF programs");
}

static int attach(struct err *e)
{
	struct bpf_program *program = NULL;

	for (size_t i = 0; (program = bpf_object__next_program(object, program)); i++) {
		errno = E2BIG;
		if (i == COUNT(links) || !(links[i] = bpf_program__attach(program)))
			return err_set(e, -errno, "attach to %s", bpf_program__section_name(program));
	}
	return 0;
}

static void unload(void)
{
	for (size_t i = 0; i < COUNT(links); i++)
		bpf_link__destroy(TAKE(links[i]));
	ring_buffer__free(TAKE(ring));
	bpf_object__close(TAKE(object));
}

static int load(struct err *e)
{
	int r;

	object = bpf_object__open_mem(bpf_blob, (size_t)(bpf_blob_end - bpf_blob), NULL);
	if (!object || bpf_object__load(object) < 0)
		r = err_set(e, -errno, "load the eBPF programs");
	else
		r = share(e) < 0 ? e->code : attach(e);
	if (r < 0)
		unload();
	malloc_trim(0); /* the kernel's types took megabytes */
	return r < 0 ? -1 : ring_buffer__epoll_fd(ring);
}

const struct probe_source bpf_source = { .load = load, .drain = drain, .flushed = flushed, .follow = follow };
