#include "recipe/bake.h"
#include "recipe/features.h"
#include "repo/git.h"
#include "scratch_home.h"

static char file_name[] = "Dockerfile";

static void assert_needs(const char *text, const char *images, const char *sources)
{
	AUTO_DOCKERFILE_NEEDS struct dockerfile_needs needs = { 0 };
	struct dockerfile build = { .file = file_name };
	struct err e;

	strv_add(&build.args, "GIVEN=given");
	if (dockerfile_scan(&build, text, strlen(text), &needs, &e) < 0)
		fail_msg("%s", e.msg);
	strv_free(&build.args);
	assert_made(strv_join(&needs.images, "|"), images);
	assert_made(strv_join(&needs.sources, "|"), sources);
}

TEST(images_come_from_the_stages_that_are_needed)
{
	assert_needs("FROM a AS One\nFROM unused\nCOPY never /\nfrom one\nCOPY --from=b /x /\n", "a|b", "");
	assert_needs("FROM a\nFROM scratch\nRUN --mount=from=0,target=/m --mount=type=cache,target=/c x", "a",
		     "");
	assert_needs("FROM node AS node\nFROM node", "node", "");
	assert_needs("ARG GIVEN=no V=\"1\"\nFROM --platform=x $GIVEN:${V}${NONE:--slim}-$TARGETARCH",
		     "given:1-slim-amd64", "");
}

TEST(sources_are_read_in_every_form)
{
	assert_needs("FROM a\nCOPY --chown=1 x \\\n# note\n\n y/*.c /d/\nADD [\"a b\", \"/\"]\nADD "
		     "https://h.test/f /",
		     "a", "a b|x|y/*.c");
	assert_needs("ARG D=lib\nFROM a\nARG D\nENV F $D/f\nCOPY $F /", "a", "lib/f");
	assert_needs("FROM a\nCOPY $FROM_THE_IMAGE/f /", "a", ".");
	assert_needs("FROM a\nRUN --mount=type=bind,src=go.mod,target=/m true", "a", "go.mod");
	assert_needs("\xef\xbb\xbf# escape=`\r\nFROM a\r\nCOPY x `\r\n y /\r\n", "a", "x|y");
}

TEST(a_here_document_holds_no_instructions)
{
	assert_needs("FROM a\nRUN python3 <<-'END'\nfrom os import path\n\tEND\nCOPY <<X /f\nCOPY no /\nX\n"
		     "RUN echo \"<<Y\"\nCOPY yes /",
		     "a", "yes");
}

TEST(a_dockerfile_cannot_name_a_host_file_or_grow_without_end)
{
	const struct dockerfile build = { .file = file_name };
	const char *archive = "FROM archive:/somewhere/image.tar";
	AUTO_BUF struct buf text = { 0 };
	struct dockerfile_needs needs;
	struct err e;

	assert_int_equal(dockerfile_scan(&build, archive, strlen(archive), &needs, &e), -EINVAL);
	buf_puts(&text, "ARG A=a\n");
	for (int i = 0; i < 1000; i++)
		buf_puts(&text, "ARG A=$A$A\n");
	assert_int_equal(dockerfile_scan(&build, text.data, text.len, &needs, &e), -E2BIG);
}

static void assert_listed(const char *source, const char *ignore, const char *expected)
{
	AUTO_CONTEXT struct context c = { 0 };
	AUTO_STRV struct strv sources = { 0 };
	struct err e;

	strv_add(&sources, source);
	assert_int_equal(context_list("top", &sources, ignore, &c, &e), 0);
	assert_made(strv_join(&c.paths, " "), expected);
}

TEST(a_context_holds_what_is_copied_and_not_ignored)
{
	put_text("top/.git/config", "");
	put_text("top/a.md", "");
	put_text("top/d/b.md", "");
	put_text("top/d/c", "");
	assert_listed(".", NULL, "a.md d d/b.md d/c");
	assert_listed("./d/*.md", NULL, "d d/b.md");
	assert_listed("/", "*.md\r\n", "d d/b.md d/c");
	assert_listed(".", "# d\n**/*.md", "d d/c");
	assert_listed(".", "*\n! d/c", "d d/c");
}

TEST(no_source_leads_out_of_the_context)
{
	put_text("outside/secret", "");
	put_text("top/real/f", "");
	assert_int_equal(symlink("../outside", "top/out"), 0);
	assert_int_equal(symlink("real", "top/in"), 0);
	assert_int_equal(symlink("loop/x", "top/loop"), 0);
	assert_listed("../outside/secret", NULL, "");
	assert_listed("out/secret", NULL, "out");
	assert_listed("in/f", NULL, "in real real/f");
	assert_listed("loop", NULL, "loop");
}

static struct digest_text inputs_now(void)
{
	AUTO_FREE char *root = realpath(".", NULL), *file = xformat("%s/Dockerfile", root);
	struct digest d;
	struct err e;

	digest_start(&d);
	assert_int_equal(
		bake_inputs(root, &(struct recipe){ .build = { .file = file, .context = root } }, &d, &e), 0);
	return digest_end(&d);
}

TEST(inputs_change_with_what_is_copied_alone)
{
	struct digest_text first;

	put_text("Dockerfile", "FROM a\nCOPY src /");
	put_text("src/f", "one");
	first = inputs_now();
	put_text("other", "");
	put_text("src/f", "one");
	assert_memory_equal(inputs_now().hex, first.hex, sizeof(first.hex));
	put_text("src/f", "two");
	assert_memory_not_equal(inputs_now().hex, first.hex, sizeof(first.hex));
}

TEST(options_become_variables)
{
	assert_made(feature_variable("installZsh"), "INSTALLZSH");
	assert_made(feature_variable("a-b.2"), "A_B_2");
	assert_made(feature_variable("1_2-x=y"), "_X_Y");
}

TEST(a_feature_is_installed_once_for_each_set_of_options)
{
	const char *wanted =
		"{\"./a\": \"2\", \"./b\": {}, \"./off\": false, \"x.test/f/docker-in-docker:2\": {}}";
	AUTO_FREE char *root = realpath(".", NULL);
	AUTO_JSON struct json_object *features = json_read_own(wanted, strlen(wanted));
	struct features all;
	struct err e;

	put_text("a/" FEATURE_SCRIPT, "");
	put_text("a/" FEATURE_JSON, "{\"options\": {\"version\": {\"default\": \"1\"}}}");
	put_text("b/" FEATURE_SCRIPT, "");
	put_text("b/" FEATURE_JSON, "{\"dependsOn\": {\"./a\": {}, \"./a/\": {\"version\": \"2\"}}}");
	assert_int_equal(features_resolve(root, &(struct recipe){ .features = features },
					  &(struct oci_client){ .cached_only = true }, &all, &e),
			 0);
	assert_int_equal(all.n, 3);
	assert_true(all.wants_docker);
	assert_string_equal(all.v[all.order[0]].options.v[0], "VERSION=1");
	assert_string_equal(all.v[all.order[1]].options.v[0], "VERSION=2");
	assert_string_equal(all.v[all.order[2]].id, "./b");
	features_free(&all);
}

TEST(a_short_id_names_an_official_feature)
{
	AUTO_JSON struct json_object *features = json_object_new_object();
	const struct oci_client offline = { .env = &(struct strv){ 0 }, .cached_only = true };
	struct features all;
	struct err e;

	json_set_text(features, "golang", "latest");
	assert_int_equal(features_resolve(".", &(struct recipe){ .features = features }, &offline, &all, &e),
			 -ENOENT);
	assert_contains(e.msg, "devcontainers/features/go:1");
}

TEST(the_flag_link_is_dropped)
{
	AUTO_BUF struct buf text = { 0 };

	buf_puts(&text, "FROM a\n# c\ncopy --link a --link /\nADD --chown=1 \\\n# --link\n --link=true b /\n"
			"RUN x --link <<E\nCOPY --link\nE\n");
	dockerfile_drop_link(&text);
	assert_string_equal(
		text.data,
		"FROM a\n# c\ncopy        a --link /\nADD --chown=1 \\\n# --link\n             b /\n"
		"RUN x --link <<E\nCOPY --link\nE\n");
}

TEST(a_build_gets_what_a_run_gets)
{
	AUTO_STRV struct strv all = { 0 }, withheld = { 0 };
	AUTO_FREE char *folder = NULL;
	AUTO_CONTEXT struct context c = { 0 };
	struct settings settings = { 0 };
	struct err e;

	put_text("r/.gitignore", "*.db\nout/\n");
	put_text("r/c/sub/.gitignore", "own\n");
	for (const char *const *path = ARGV("r/c/a", "r/c/a.db", "r/c/forced.db", "r/c/out/x", "r/c/out/in/y",
					    "r/c/big", "r/c/sub/own", "r/c/sub/s");
	     *path; path++)
		put_text(*path, "");
	assert_int_equal(git_check(&(struct git){ .dir = "r" }, ARGV("init", "-q"), NULL, NULL, &e), 0);
	assert_int_equal(git_check(&(struct git){ .dir = "r/c/sub" }, ARGV("init", "-q"), NULL, NULL, &e), 0);
	assert_int_equal(
		git_check(&(struct git){ .dir = "r" }, ARGV("add", "-f", "c/forced.db"), NULL, NULL, &e), 0);
	strv_add(&all, ".");
	strv_add(&settings.include, "c/out/in");
	STRV_ADD(&settings.exclude, "/c/big", "forced.db");
	folder = realpath("r/c", NULL);
	assert_int_equal(context_list(folder, &all, NULL, &c, &e), 0);
	assert_int_equal(context_withhold(&c, "r", &settings, &withheld, &e), 0);
	settings_free(&settings);
	assert_made(strv_join(&c.paths, " "), "a forced.db out out/in out/in/y sub sub/.gitignore sub/s");
	assert_made(strv_join(&withheld, " "), "a.db big out/x sub/own");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(images_come_from_the_stages_that_are_needed),
		cmocka_unit_test(sources_are_read_in_every_form),
		cmocka_unit_test(a_here_document_holds_no_instructions),
		cmocka_unit_test(a_dockerfile_cannot_name_a_host_file_or_grow_without_end),
		SCRATCH_TEST(a_context_holds_what_is_copied_and_not_ignored),
		SCRATCH_TEST(no_source_leads_out_of_the_context),
		SCRATCH_TEST(inputs_change_with_what_is_copied_alone),
		cmocka_unit_test(the_flag_link_is_dropped),
		SCRATCH_TEST(a_build_gets_what_a_run_gets),
		cmocka_unit_test(options_become_variables),
		SCRATCH_TEST(a_feature_is_installed_once_for_each_set_of_options),
		SCRATCH_TEST(a_short_id_names_an_official_feature),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
