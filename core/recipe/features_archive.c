/* A Feature's tar is read on the host, since the image may have no tar, and is unpacked only in the builder.
 */
#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "image/tar.h"
#include "recipe/features.h"

enum { ARCHIVE_MAX = 256 << 20, ENTRIES_MAX = 100000 };

/* A positive result ends the walk. */
typedef int member_fn(void *ctx, struct archive_entry *entry, const char *path, const struct buf *body,
		      struct err *e);

static char *plain_path(const char *name, struct err *e)
{
	AUTO_STRV struct strv parts = { 0 }, kept = { 0 };

	strv_split(&parts, name, name ? strlen(name) : 0, '/');
	for (size_t i = 0; i < parts.n; i++)
		if (!text_is(parts.v[i], "."))
			strv_add(&kept, parts.v[i]);
	if (name && !strv_has(&kept, ".."))
		return strv_join(&kept, "/");
	err_msg(e, -EBADMSG, "its archive has a path that leads out of it: %.200s", name ? name : "");
	return NULL;
}

static int each_member(const char *archive, member_fn *fn, void *ctx, struct err *e)
{
	AUTO_BUF struct buf data = { 0 };
	AUTO_READER struct archive *a = tar_reader(e);
	size_t left = ARCHIVE_MAX;
	int r = 0;

	if (!a || file_read(AT_FDCWD, archive, ARCHIVE_MAX, &data, e) < 0)
		return e->code;
	arc.archive_read_support_format_tar(a);
	if (arc.archive_read_open_memory(a, buf_str(&data), data.len) != ARCHIVE_OK)
		return tar_failure(a, e);
	for (size_t count = 0; r == 0; count++) {
		AUTO_BUF struct buf body = { 0 };
		AUTO_FREE char *path = NULL;
		struct archive_entry *entry;
		const int status = arc.archive_read_next_header(a, &entry);

		if (status == ARCHIVE_EOF || status < ARCHIVE_WARN)
			return status == ARCHIVE_EOF ? 0 : tar_failure(a, e);
		if (count == ENTRIES_MAX || (uint64_t)arc.archive_entry_size(entry) > left)
			return err_msg(e, -EFBIG, "its archive is over the limit of %s or %d files",
				       text_size(ARCHIVE_MAX).s, ENTRIES_MAX);
		path = plain_path(arc.archive_entry_pathname(entry), e);
		if (!path || tar_slurp(a, left, &body, e) < 0)
			return e->code;
		left -= body.len;
		r = *path ? fn(ctx, entry, path, &body, e) : 0;
	}
	return r;
}

static int take_json(void *ctx, struct archive_entry *entry, const char *path, const struct buf *body,
		     struct err *e)
{
	(void)entry;
	if (!text_is(path, FEATURE_JSON))
		return 0;
	if (body->len > FEATURE_JSON_MAX)
		return err_msg(e, -EFBIG, "its " FEATURE_JSON " is over the limit of 1 MB");
	buf_add(ctx, buf_str(body), body->len);
	return 1;
}

int feature_archive_json(const char *archive, const struct digest_text *id, struct buf *out, struct err *e)
{
	AUTO_FREE char *name = xformat("features/%s.json", id->hex), *copy = place_path(PLACE_CACHE, name);
	AUTO_FREE char *folder = NULL;
	int r;

	if (file_read(AT_FDCWD, copy, FEATURE_JSON_MAX, out, e) == 0 && out->len)
		return 0;
	buf_cut(out, 0);
	r = each_member(archive, take_json, out, e);
	if (r <= 0)
		return r < 0 ? r : err_msg(e, -EBADMSG, "its archive has no " FEATURE_JSON " at the top");
	folder = place_dir(PLACE_CACHE, "features", e);
	return folder ? file_replace(AT_FDCWD, copy, buf_str(out), out->len, 0600, e) : e->code;
}

struct sending {
	struct files *guest;
	const char *prefix;
	bool has_script;
};

static int send_member(void *ctx, struct archive_entry *member, const char *path, const struct buf *body,
		       struct err *e)
{
	struct sending *s = ctx;
	const char *same_as = arc.archive_entry_hardlink(member), *data = buf_str(body);
	const mode_t type = arc.archive_entry_filetype(member);
	AUTO_FREE char *full = xformat("%s/%s", s->prefix, path);
	struct entry entry = { ENTRY_FILE, arc.archive_entry_perm(member) & 0777, clock_now(), body->len,
			       full };
	AUTO_BUF struct buf link = { 0 };

	if (text_is(path, FEATURE_SCRIPT)) {
		s->has_script = true;
		entry.mode |= 0755;
	}
	/* The file service has no hard links, so a symlink stands in. */
	for (const char *c = path; same_as && *c; c++)
		buf_puts(&link, *c == '/' ? "../" : "");
	if (same_as || (type == AE_IFLNK && arc.archive_entry_symlink(member))) {
		buf_puts(&link, same_as ? same_as : arc.archive_entry_symlink(member));
		entry.kind = ENTRY_LINK;
		entry.size = link.len;
		data = buf_str(&link);
	} else if (type == AE_IFDIR) {
		entry.kind = ENTRY_DIR;
	} else if (type != AE_IFREG) {
		return 0;
	}
	return files_store_data(s->guest, &entry, data, entry.size, e);
}

int feature_archive_send(const char *archive, struct files *guest, const char *prefix, struct err *e)
{
	struct sending s = { guest, prefix, false };

	if (each_member(archive, send_member, &s, e) < 0)
		return e->code;
	return s.has_script ? 0 : err_msg(e, -ENOEXEC, "it has no " FEATURE_SCRIPT);
}
