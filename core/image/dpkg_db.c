#include "image/dpkg_db.h"

#include <errno.h>
#include <md5.h>

#include "base/text.h"
#include "image/apt_plan.h"

static struct db_file *find(const struct db_files *files, const char *name)
{
	for (size_t i = 0; i < files->n; i++)
		if (text_is(files->v[i].name, name))
			return &files->v[i];
	return NULL;
}

struct buf *db_file(struct db_files *files, const char *name, mode_t mode)
{
	struct db_file *file = find(files, name);

	if (!file) {
		files->v = xresize(files->v, files->n + 1, sizeof(*files->v));
		file = &files->v[files->n++];
		*file = (struct db_file){ .name = xstrdup(name), .mode = mode };
	}
	return &file->text;
}

void db_files_free(struct db_files *files)
{
	for (size_t i = 0; i < files->n; i++) {
		free(files->v[i].name);
		buf_free(&files->v[i].text);
	}
	free(files->v);
	*files = (struct db_files){ 0 };
}

static void lines_of(const struct db_package *p, const char *name, struct strv *out)
{
	const struct db_file *file = find(&p->control, name);

	if (file)
		strv_split(out, buf_str(&file->text), file->text.len, '\n');
}

bool db_is_conffile(const struct db_package *p, const char *path)
{
	AUTO_FREE char *line = xformat("/%s", path);
	AUTO_STRV struct strv lines = { 0 };

	lines_of(p, "conffiles", &lines);
	return strv_has(&lines, line);
}

void db_add_path(struct db_package *p, const char *path, const struct buf *content)
{
	char hash[MD5_DIGEST_STRING_LENGTH];

	buf_printf(&p->list, "/%s\n", *path ? path : ".");
	if (content)
		buf_printf(&p->hashes, " /%s %s\n", path,
			   MD5Data((const uint8_t *)buf_str(content), content->len, hash));
}

static const char *field(const struct strv *lines, const char *start)
{
	for (size_t i = 0; i < lines->n; i++)
		if (text_after(lines->v[i], start))
			return text_after(lines->v[i], start);
	return "";
}

/* Only interests are recorded; dpkg reads a package's activations again when it configures it. */
static int record_triggers(struct db_files *db, const struct db_package *p, const char *id, struct err *e)
{
	AUTO_STRV struct strv lines = { 0 };

	lines_of(p, "triggers", &lines);
	for (size_t i = 0; i < lines.n; i++) {
		char *rest, *verb = strtok_r(lines.v[i], " \t", &rest),
			    *name = verb ? strtok_r(NULL, " \t", &rest) : NULL;
		const char *manner = text_is(verb, "interest-noawait") ? "/noawait" : "";
		AUTO_FREE char *file = NULL;

		if (!name || !text_after(verb, "interest"))
			continue;
		if (*name == '/') {
			buf_printf(db_file(db, "triggers/File", 0644), "%s %s%s\n", name, id, manner);
			continue;
		}
		if (!apt_request_valid(name))
			return err_msg(e, -EBADMSG, "'%.100s' is not a trigger's name", name);
		file = xformat("triggers/%s", name);
		buf_printf(db_file(db, file, 0644), "%s%s\n", id, manner);
	}
	return 0;
}

static void record_info(struct db_files *db, const char *id, const char *kind, mode_t mode,
			const struct buf *text)
{
	AUTO_FREE char *name = xformat("info/%s.%s", id, kind);

	buf_add(db_file(db, name, mode), buf_str(text), text->len);
}

int db_record(struct db_files *db, const struct db_package *p, struct err *e)
{
	AUTO_STRV struct strv lines = { 0 };
	AUTO_FREE char *id = NULL;
	struct buf *status;
	const char *name;

	lines_of(p, "control", &lines);
	name = field(&lines, "Package: ");
	if (!apt_request_valid(name))
		return err_msg(e, -EBADMSG, "the package's control file has no valid name");
	id = xformat("%s%s", name, text_is(field(&lines, "Multi-Arch: "), "same") ? ":amd64" : "");
	if (!find(db, "info/format"))
		buf_puts(db_file(db, "info/format", 0644), "1\n");
	status = db_file(db, "status", 0644);
	for (size_t i = 0; i < lines.n; i++)
		buf_printf(status, "%s\n", lines.v[i]);
	buf_printf(status, "Status: install ok unpacked\n%s%s\n", p->hashes.len ? "Conffiles:\n" : "",
		   buf_str(&p->hashes));
	record_info(db, id, "list", 0644, &p->list);
	for (size_t i = 0; i < p->control.n; i++)
		if (!text_is(p->control.v[i].name, "control"))
			record_info(db, id, p->control.v[i].name, p->control.v[i].mode,
				    &p->control.v[i].text);
	return record_triggers(db, p, id, e);
}

void db_package_free(struct db_package *p)
{
	db_files_free(&p->control);
	buf_free(&p->list);
	buf_free(&p->hashes);
}
