/* tools_send.c: a parcel into the sandbox. */
#include <sys/mman.h>

#include "base/clock.h"
#include "image/tools_parcel.h"

int mapping_open(struct mapping *m, const char *path, struct err *e)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	void *data;

	*m = (struct mapping){ 0 };
	if (fd < 0 || fstat(fd, &m->st) < 0)
		return err_set(e, -errno, "read %s", path);
	if (!m->st.st_size)
		return 0;
	data = mmap(NULL, (size_t)m->st.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
	if (data == MAP_FAILED)
		return err_set(e, -errno, "read %s", path);
	m->data = data;
	m->len = (size_t)m->st.st_size;
	return 0;
}

void mapping_close(struct mapping *m)
{
	if (m->data)
		munmap(m->data, m->len);
}

/* Readable by every user inside, whatever the host's umask, and never set-id. */
static struct entry entry_like(const char *inside, const struct stat *st)
{
	return (struct entry){ ENTRY_FILE, st->st_mode & 0111 ? 0755 : 0644, timespec_ns(st->st_mtim),
			       (uint64_t)st->st_size, inside + 1 };
}

int send_mapping(struct files *guest, const char *inside, const struct mapping *m, struct err *e)
{
	const struct entry entry = entry_like(inside, &m->st);

	return files_store_data(guest, &entry, m->data, m->len, e);
}

int send_text(struct files *guest, enum entry_kind kind, const char *inside, const char *text, size_t len,
	      struct err *e)
{
	return files_store_data(guest, &(struct entry){ kind, 0644, clock_now(), len, inside + 1 }, text, len,
				e);
}

static int send_script(struct files *guest, struct entry *entry, int fd, const char *line, struct err *e)
{
	AUTO_BUF struct buf old = { 0 }, text = { 0 };
	const int r = fd_slurp(fd, TOOL_SCRIPT_MAX, &old);

	if (r < 0)
		return err_set(e, r, "read the script %s, of at most %s", path_base(entry->path),
			       text_size(TOOL_SCRIPT_MAX).s);
	buf_skip(&old, strcspn(buf_str(&old), "\n"));
	buf_puts(&text, line);
	buf_add(&text, buf_str(&old), old.len);
	entry->size = text.len;
	return files_store_data(guest, entry, text.data, text.len, e);
}

static int send_file(const struct parcel *p, struct files *guest, const char *path, struct err *e)
{
	AUTO_FREE char *inside = xformat(TOOLS_HOST "%s", path);
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct entry entry;
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "read %s", path);
	entry = entry_like(inside, &st);
	for (size_t i = 0; i < p->scripts.n; i += 2)
		if (text_is(p->scripts.v[i], path))
			return send_script(guest, &entry, fd, p->scripts.v[i + 1], e);
	return files_store_fd(guest, &entry, fd, e);
}

static int send_pairs(struct files *guest, enum entry_kind kind, const struct strv *pairs, struct err *e)
{
	for (size_t i = 0; i < pairs->n; i += 2)
		if (send_text(guest, kind, pairs->v[i], pairs->v[i + 1], strlen(pairs->v[i + 1]), e) < 0)
			return e->code;
	return 0;
}

static int send_contents(const struct parcel *p, struct files *guest, const struct progress *progress,
			 struct err *e)
{
	for (size_t i = 0; i < p->files.n; i++) {
		if (i % 256 == 0)
			progress_step(progress, "Copying the host's tools", i, p->files.n);
		if (send_file(p, guest, p->files.v[i], e) < 0)
			return e->code;
	}
	return send_pairs(guest, ENTRY_FILE, &p->texts, e) < 0 ? e->code
							       : send_pairs(guest, ENTRY_LINK, &p->links, e);
}

int send_parcel(const struct parcel *p, struct files *guest, const struct progress *progress, struct err *e)
{
	if (files_store_begin(guest, "/", e) < 0 ||
	    files_store_finish(guest, send_contents(p, guest, progress, e), e) < 0)
		return e->code;
	for (size_t i = 0; i < p->spares.n; i += 2)
		if (send_spare(guest, p->spares.v[i], p->spares.v[i + 1], e) < 0)
			return e->code;
	return 0;
}

static int note_presence(void *ctx, const struct entry *entry, struct err *e)
{
	(void)e;
	*(bool *)ctx = entry->kind != ENTRY_GONE;
	return 0;
}

int guest_has(struct files *guest, const char *path, struct err *e)
{
	AUTO_FREE char *folder = path_parent(path);
	AUTO_STRV struct strv names = { 0 };
	bool there = false;

	strv_add(&names, path_base(path));
	return files_fetch(guest, folder, &names, note_presence, &there, e) < 0 ? e->code : there;
}

int send_spare(struct files *guest, const char *path, const char *target, struct err *e)
{
	AUTO_FREE char *folder = path_parent(path);
	const int there = guest_has(guest, path, e);

	if (there)
		return there < 0 ? there : 0;
	if (files_store_begin(guest, folder, e) < 0)
		return e->code;
	return files_store_finish(
		guest, send_text(guest, ENTRY_LINK, strrchr(path, '/'), target, strlen(target), e), e);
}
