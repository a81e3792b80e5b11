/* The small formats, which share one target since each takes time to link. The first byte, as a digit, picks
 * a row of `readers`. Those that take a path read from a folder of their own, which is also WKS_HOME. */
#include <assert.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/text.h"
#include "image/oci_archive.h"
#include "image/tools_parcel.h"
#include "proxy/encoding.h"
#include "proxy/secret_store.h"
#include "recipe/builtin.h"
#include "recipe/context.h"
#include "recipe/features.h"
#include "recipe/reading.h"
#include "run/anchor_files.h"
#include "sandbox/qmp.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char root[] = "/tmp/wks-fuzz-formats-XXXXXX";

static void remove_root(void)
{
	tree_remove(AT_FDCWD, root);
}

static char *put(const char *name, const struct buf *text)
{
	char *path = xformat("%s/%s", root, name);
	AUTO_FREE char *folder = path_parent(path);
	AUTO_FD int fd = -1;

	mkdir(folder, 0700);
	fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0 || fd_write_all(fd, buf_str(text), text->len) < 0)
		abort();
	return path;
}

/* No program is on this user's PATH, so none is asked for its version. */
static void read_pins(const struct buf *text)
{
	static const char *const files[][2] = {
		{ ".nvmrc", "node" },           { "package.json", "node" }, { ".python-version", "python" },
		{ "pyproject.toml", "python" }, { "go.mod", "go" },         { "rust-toolchain.toml", "rust" },
	};
	AUTO_STRV struct strv env = { 0 }, tools = { 0 }, notes = { 0 };
	const char *reason;

	STRV_ADD(&env, "PATH=/no/folder", "HOME=/no/folder");
	for (size_t i = 0; i < COUNT(files); i++) {
		AUTO_FREE char *path = put(files[i][0], text);

		assert(builtin_text(builtin_choose(root, &reason)));
		builtin_pins(files[i][1], root, &env, &tools, &notes);
		unlink(path);
	}
	assert(!tools.n);
}

static void read_script(const struct buf *text)
{
	AUTO_FREE char *path = put("script", text);
	const struct shebang found = shebang_read(path);

	assert(!found.interpreter || text_after(buf_str(text), "#!"));
	free(found.interpreter);
	free(found.arguments);
}

static void read_dockerignore(const struct buf *text)
{
	AUTO_CONTEXT struct context context = { 0 };
	AUTO_STRV struct strv sources = { 0 };

	free(put("sub/a", text));
	strv_add(&sources, "sub");
	if (context_list(root, &sources, buf_str(text), &context, &(struct err){ 0 }) == 0)
		for (size_t i = 0; i < context.paths.n; i++)
			assert(path_under(context.paths.v[i], "sub"));
}

static void read_secret(const struct buf *text)
{
	AUTO_SECRET struct secret secret = { 0 };
	struct err e;

	free(put("secrets/A.json", text));
	assert(secret_load("A", &secret, &e) < 0 || secret_check(&secret, &e) == 0);
}

static void read_image_archive(const struct buf *text)
{
	AUTO_FREE char *path = put("archive", text), *cache = xformat("%s/cache", root);

	oci_archive_load(path, NULL, &(struct digest_text){ 0 }, &(struct err){ 0 });
	tree_remove(AT_FDCWD, cache);
}

static void read_feature_archive(const struct buf *text)
{
	AUTO_FREE char *path = put("archive", text), *cache = xformat("%s/cache", root);
	const struct digest_text id = digest_of(buf_str(text), text->len);
	AUTO_BUF struct buf json = { 0 };

	feature_archive_json(path, &id, &json, &(struct err){ 0 });
	tree_remove(AT_FDCWD, cache);
}

/* As a guest's bundle and Java store, as a pack of files, and as base64. */
static void read_anchors(const struct buf *text)
{
	const struct guest_trust guest = { .bundle = *text, .java_store = *text };
	AUTO_BUF struct buf pack = { 0 }, bytes = { 0 };
	AUTO_STRV struct strv found = { 0 };
	struct anchor_file file;
	size_t at = 0;

	certificates_parse(text, &found);
	if (anchor_files_make(&guest, &found, true, &pack, &(struct err){ 0 }) < 0)
		abort();
	while (anchor_files_next(&pack, &at, &file))
		assert(path_is_plain(file.path));
	assert(at == pack.len);
	for (at = 0; anchor_files_next(text, &at, &file);)
		assert(file.body + file.len <= text->data + text->len);
	decode_base64(&bytes, buf_str(text), text->len);
	assert(bytes.len <= text->len);
}

static void read_qmp(const struct buf *text)
{
	struct qmp q = { 0 };
	struct err e;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 ||
	    fd_write_all(pair[1], buf_str(text), min_size(text->len, 32768)) < 0)
		abort();
	shutdown(pair[1], SHUT_WR);
	q.fd = pair[0];
	if (qmp_run(&q, "stop", NULL, -1, &e) == 0)
		qmp_await_migration(&q, &e);
	qmp_close(&q);
	close(pair[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const readers[])(const struct buf *) = {
		read_pins,          read_script,          read_dockerignore, read_secret,
		read_image_archive, read_feature_archive, read_anchors,      read_qmp,

	};
	static bool made;
	AUTO_BUF struct buf text = { 0 };

	if (!made && (!mkdtemp(root) || atexit(remove_root) != 0 || setenv("WKS_HOME", root, 1) < 0))
		abort();
	made = true;
	if (!size)
		return 0;
	buf_add(&text, data + 1, size - 1);
	readers[(uint8_t)(data[0] - '0') % COUNT(readers)](&text);
	return 0;
}
