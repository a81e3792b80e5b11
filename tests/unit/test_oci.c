#include "scratch_home.h"

#include "base/text.h"
#include "image/layer_tree.h"
#include "image/oci_registry.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static void references_are_read_as_docker_reads_them(void **state)
{
	static const char *const good[][2] = {
		{ "debian", "docker.io library/debian latest" },
		{ "index.docker.io/debian:12.1", "docker.io library/debian 12.1" },
		{ "me/tool:V_1", "docker.io me/tool V_1" },
		{ "localhost/a", "localhost a latest" },
		{ "localhost:5000", "docker.io library/localhost 5000" },
		{ "[::1]:5000/a/b-c:t@sha256:" HEX, "[::1]:5000 a/b-c sha256:" HEX },
	};
	static const char *const bad[] = { "",
					   "Debian",
					   "a//b",
					   "a/../b",
					   "a/",
					   "a:",
					   "a:.x",
					   "a:b?c",
					   "a b",
					   "a@sha256:12",
					   "https://r.test/a",
					   "me@r.test/a",
					   "r.test:99999/a",
					   "a\r\nb" };
	struct oci_reference r;
	struct err e;

	(void)state;
	for (size_t i = 0; i < COUNT(good); i++) {
		AUTO_FREE char *parts = NULL;

		assert_int_equal(oci_reference_parse(good[i][0], &r, &e), 0);
		parts = xformat("%s %s %s", r.registry, r.repository, r.version);
		assert_string_equal(parts, good[i][1]);
	}
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_equal(oci_reference_parse(bad[i], &r, &e), -EINVAL);
}

static void a_server_leads_only_outwards(void **state)
{
	static const struct {
		const char *url;
		enum reach origin;
		bool allowed;
	} cases[] = {
		{ "https://cdn.test/a?b", REACH_PUBLIC, true },
		{ "http://cdn.test/", REACH_PUBLIC, false },
		{ "http://cdn.test/", REACH_LOOPBACK, false },
		{ "https://localhost/", REACH_PUBLIC, false },
		{ "https://[::ffff:127.0.0.1]/", REACH_PUBLIC, false },
		{ "https://cdn.test@127.0.0.1/", REACH_PUBLIC, false },
		{ "https://10.0.0.1/", REACH_PUBLIC, false },
		{ "https://10.0.0.1/", REACH_PRIVATE, true },
		{ "http://127.0.0.1:1/", REACH_PRIVATE, false },
		{ "http://127.0.0.1:1/", REACH_LOOPBACK, true },
		{ "https://[fe80::1]/", REACH_LOOPBACK, false },
		{ "ftp://cdn.test/", REACH_LOOPBACK, false },
		{ "https://cdn.test/a\r\nb", REACH_PUBLIC, false },
	};
	struct address loopback, inner;
	struct fetch_url url;
	struct err e;

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		if ((fetch_url_check(cases[i].url, cases[i].origin, &url, &e) == 0) != cases[i].allowed)
			fail_msg("case %zu: %s", i, cases[i].url);
	assert_true(address_parse("127.0.0.1", &loopback) && address_parse("192.168.1.1", &inner));
	assert_false(fetch_may_connect(REACH_PUBLIC, &loopback, true));
	assert_false(fetch_may_connect(REACH_PUBLIC, &inner, true));
	assert_false(fetch_may_connect(REACH_LOOPBACK, &inner, false));
	assert_true(fetch_may_connect(REACH_PRIVATE, &inner, true));
}

static void challenges_may_quote_commas(void **state)
{
	const char *text = "Bearer scope=\"a,realm=b\", Realm=\"x\\\"y\",service=bare";
	AUTO_FREE char *realm = challenge_parameter(text, "realm"),
		       *service = challenge_parameter(text, "service");

	(void)state;
	assert_string_equal(realm, "x\"y");
	assert_string_equal(service, "bare");
	assert_null(challenge_parameter(text, "error"));
}

static void one_field_may_hold_several_challenges(void **state)
{
	const char *text = "Negotiate YQ==, Basic realm=\"Bearer x\", bearer realm = \"y\", Other service=z";
	AUTO_FREE char *realm = challenge_parameter(text, "realm");

	(void)state;
	assert_string_equal(realm, "y");
	assert_null(challenge_parameter(text, "service"));
	assert_null(challenge_parameter("Basic realm=x, =, Bearers realm=y", "realm"));
}

static void list_node(struct layer_node *node, void *out)
{
	AUTO_FREE char *path = layer_node_path(node);

	buf_printf(out, "%s%s ", path, S_ISDIR(node->file->mode) ? "/" : "");
	layer_node_each(node, list_node, out);
}

/* Each word is a file, a folder/, a symlink>target or a hard=link; "|" starts the next layer. */
static void assert_stack(const char *script, const char *expected)
{
	AUTO_LAYER_TREE struct layer_tree tree = { .layer = 1 };
	AUTO_STRV struct strv words = { 0 };
	AUTO_BUF struct buf listed = { 0 };
	struct err e;
	int r = 0;

	strv_split(&words, script, strlen(script), ' ');
	for (size_t i = 0; i < words.n && r == 0; i++) {
		char *name = words.v[i], *target = name + strcspn(name, ">=");
		const char sign = *target;
		struct layer_file f = { .mode = sign ? S_IFLNK : text_ends(name, "/") ? S_IFDIR : S_IFREG };

		*target = '\0';
		f.target = sign ? target + 1 : NULL;
		if (text_is(name, "|"))
			tree.layer++;
		else
			r = sign == '=' ? layer_tree_link(&tree, name, f.target, &e)
					: layer_tree_add(&tree, name, &f, &e);
	}
	layer_node_each(&tree.root, list_node, &listed);
	buf_trim(&listed);
	assert_string_equal(r < 0 ? e.msg : buf_str(&listed), expected);
}

static void whiteouts_hide_lower_layers_only(void **state)
{
	(void)state;
	assert_stack("a/b/c d | .wh.a", "d");
	assert_stack("a | b .wh.b .wh.none x/.wh.y", "a b");
	assert_stack("d/old d/s/old | d/s/new d/.wh..wh..opq d/late", "d/ d/late d/s/ d/s/new");
	assert_stack("d/old | d/new .wh.d", "d/ d/new");
	assert_stack("a b/c | .wh..wh..opq .wh..wh.plnk/1", "");
	assert_stack("d/a | d/.wh... d/.wh.. d/.wh.", "d/ d/a");
	assert_stack("d/a | d | d/", "d/");
}

static void paths_resolve_inside_the_root(void **state)
{
	(void)state;
	assert_stack("usr/lib/old lib>usr/lib | lib/new lib/.wh.old", "lib usr/ usr/lib/ usr/lib/new");
	assert_stack("usr/lib/a lib>usr/lib | lib/ lib/.wh..wh..opq lib/b",
		     "lib/ lib/b usr/ usr/lib/ usr/lib/a");
	assert_stack("../../a /b ./c/../../d . ..", "a b d");
	assert_stack("d/up>../../../x d/root>/ d/up/a d/root/b", "b d/ d/root d/up x/ x/a");
	assert_stack("a>b b>a a/c", "its symlinks form a loop");
	assert_stack("a>/b a", "a");
}

static void hard_links_outlive_their_targets(void **state)
{
	(void)state;
	assert_stack("a b=a | .wh.a c=b", "b c");
	assert_stack("d/a d/a=d/a d=d/a", "d");
	assert_stack("a=../../b", "it is a hard link to ../../b, which is no file of the image");
	assert_stack("d/ a=d", "it is a hard link to d, which is no file of the image");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(references_are_read_as_docker_reads_them),
		cmocka_unit_test(a_server_leads_only_outwards),
		cmocka_unit_test(challenges_may_quote_commas),
		cmocka_unit_test(one_field_may_hold_several_challenges),
		cmocka_unit_test(whiteouts_hide_lower_layers_only),
		cmocka_unit_test(paths_resolve_inside_the_root),
		cmocka_unit_test(hard_links_outlive_their_targets),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
