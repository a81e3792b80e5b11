#include "base/text.h"
#include "guest/guest.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----\n"

enum { STORE_MAX = 16 << 20 };

static bool slurp(const char *path, struct buf *out)
{
	struct err ignored;

	return file_read(AT_FDCWD, path, STORE_MAX, out, &ignored) == 0;
}

int anchors_remember(const char *moment, struct err *e)
{
	AUTO_FREE char *copy = xformat(GUEST_PRIVATE "/java%s", moment);
	AUTO_BUF struct buf store = { 0 };

	if (!slurp("/" ANCHOR_JAVA_STORE, &store))
		return 0;
	return file_replace(AT_FDCWD, copy, buf_str(&store), store.len, 0600, e);
}

/* A store that the build itself has changed stays as it is. */
static int restore_java(struct err *e)
{
	AUTO_BUF struct buf before = { 0 }, after = { 0 }, now = { 0 };

	if (!slurp(GUEST_PRIVATE "/java" GUEST_AFTER_ANCHORS, &after) ||
	    !slurp("/" ANCHOR_JAVA_STORE, &now) || now.len != after.len ||
	    memcmp(buf_str(&now), buf_str(&after), now.len) != 0)
		return 0;
	if (slurp(GUEST_PRIVATE "/java" GUEST_BEFORE_ANCHORS, &before))
		return file_replace(AT_FDCWD, "/" ANCHOR_JAVA_STORE, buf_str(&before), before.len, 0644, e);
	unlink("/" ANCHOR_JAVA_STORE);
	rmdir("/" ANCHOR_CERTS_DIR "/java");
	return 0;
}

static int trim_bundle(const struct buf *added, struct err *e)
{
	AUTO_BUF struct buf bundle = { 0 };
	const char *begin, *end = buf_str(added);

	if (!slurp("/" ANCHOR_BUNDLE, &bundle) || !bundle.len)
		return 0;
	while ((begin = strstr(end, PEM_BEGIN)) && (end = strstr(begin, PEM_END))) {
		const size_t len = (size_t)(end - begin) + strlen(PEM_END);
		char *at = memmem(bundle.data, bundle.len, begin, len);

		if (at) {
			memmove(at, at + len, bundle.len - (size_t)(at - bundle.data) - len);
			buf_cut(&bundle, bundle.len - len);
		}
	}
	if (bundle.len)
		return file_replace(AT_FDCWD, "/" ANCHOR_BUNDLE, bundle.data, bundle.len, 0644, e);
	unlink("/" ANCHOR_BUNDLE);
	return 0;
}

/* update-ca-certificates adds links of its own, which lead to ours. */
static void remove_links(void)
{
	AUTO_STRV struct strv names = { 0 }, ours = { 0 };

	dir_list(AT_FDCWD, "/" ANCHOR_CERTS_DIR, &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("/" ANCHOR_CERTS_DIR "/%s", names.v[i]),
			       *real = realpath(path, NULL);

		if (real && text_after(real, "/" ANCHOR_LOCAL_DIR "/"))
			strv_add(&ours, path);
	}
	for (size_t i = 0; i < ours.n; i++)
		unlink(ours.v[i]);
}

int anchors_withdraw(struct err *e)
{
	AUTO_BUF struct buf added = { 0 };

	if (restore_java(e) < 0 || (slurp("/" ANCHOR_ADDED, &added) && trim_bundle(&added, e) < 0))
		return e->code;
	remove_links();
	tree_remove(AT_FDCWD, "/" ANCHOR_LOCAL_DIR);
	return 0;
}
