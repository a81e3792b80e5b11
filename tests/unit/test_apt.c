#include "packages.h"

#include "config/apt_sources.h"
#include "image/kit.h"

static void assert_sources(void (*parse)(const char *, struct apt_sources *), const char *text,
			   const char *expected)
{
	AUTO_SOURCES struct apt_sources s = { 0 };
	AUTO_BUF struct buf list = { 0 };

	parse(text, &s);
	for (size_t i = 0; i < s.n; i++)
		buf_printf(&list, "%s %s %c;", s.v[i].uri, s.v[i].suite, "-do"[s.v[i].signer]);
	assert_string_equal(buf_str(&list), expected);
}

static void one_line_sources(void **state)
{
	(void)state;
	assert_sources(
		apt_sources_parse_lines,
		"\xef\xbb\xbf"
		"deb http://a.test/debian/ sid contrib main # note\r\n"
		"# deb http://off.test/debian sid main\n"
		"deb-src http://source.test/debian sid main\n"
		"\tdeb [ arch=i386,amd64 signed-by=/k/debian-archive-keyring.gpg ] http://b.test sid main\r\n"
		"deb [arch=arm64] http://arm.test sid main\n"
		"deb [arch=amd64 http://broken.test sid main\n"
		"deb cdrom:[Disc 1]/ sid main\n"
		"deb http://flat.test ./\n"
		"deb [signed-by=/k/vendor.gpg] http://c.test sid main",
		"http://a.test/debian sid -;http://b.test sid d;http://c.test sid o;");
}

static void deb822_sources(void **state)
{
	(void)state;
	assert_sources(
		apt_sources_parse_deb822,
		"types: deb-src deb\r\n# note\r\nURIs: http://a.test\r\n http://b.test\r\nSuites: x y\r\n"
		"Components: main\r\n\r\n\r\n"
		"Enabled: No\nTypes: deb\nURIs: http://off.test\nSuites: x\nComponents: main\n\n"
		"Types: deb\nURIs: http://c.test\nSuites: x\nSigned-By:\n BEGIN KEY\n .\n abc\nComponents: "
		"main",
		"http://a.test x -;http://a.test y -;http://b.test x -;http://b.test y -;http://c.test x o;");
}

static const struct apt_places places = { "sources.list", "parts", "lists", "debootstrap" };

static void assert_mirrors(const char *expected)
{
	AUTO_MIRRORS struct mirrors m = { 0 };
	AUTO_FREE char *list = NULL;
	struct err e;

	assert_int_equal(mirrors_find(&places, &m, &e), 0);
	list = mirrors_for_guest(&m);
	assert_string_equal(list, expected);
}

static void only_debians_own_archive_counts(void **state)
{
	struct mirrors m = { 0 };
	struct err e;

	(void)state;
	put_text("sources.list", "deb http://ubuntu.test/ubuntu noble main\n"
				 "deb http://ubuntu.test/ubuntu noble-security main\n"
				 "deb [signed-by=/k/vendor.gpg] http://vendor.test/debian bookworm main\n"
				 "deb http://browser.test/debian stable main\n"
				 "deb http://php.test/php bookworm main\n"
				 "deb http://me:pw@vpn.test/a_b/debian bookworm main\n");
	put_text("lists/vpn.test_a%5fb_debian_dists_bookworm_InRelease", "\nOrigin: Debian VPN\n");
	put_text("parts/old.list.disabled", "deb http://old.test/debian bookworm main\n");
	assert_int_equal(mirrors_find(&places, &m, &e), -ENOENT);
	assert_contains(e.msg, "the setting `mirror`");

	put_text("debootstrap",
		 "#!/bin/sh\nDEF_HTTPS_MIRROR=\"https://no.test\"\nDEF_MIRROR=\"http://default.test/d\"\n");
	assert_mirrors("deb http://default.test/d trixie main\n");

	put_text("parts/z.list", "deb https://me:p@ss@inner.test/repo bookworm main\n");
	put_text("lists/inner.test_repo_dists_bookworm_InRelease", "\nOrigin: Debian\n");
	assert_mirrors("deb https://inner.test/repo trixie main\n");
}

static void updates_security_and_mirror_lists(void **state)
{
	(void)state;
	put_text("parts/debian.sources",
		 "Types: deb\nURIs: mirror+file:///proc/self/cwd/main.list\nSuites: bookworm "
		 "bookworm-updates\n"
		 "Components: main\n\n"
		 "Types: deb\nURIs: http://s.test/security\nSuites: bookworm-security\nComponents: main\n");
	put_text("main.list", "# nearest first\nhttps://a.test/d/\tpriority:1\nhttps://b.test/d\n");
	assert_mirrors("deb https://a.test/d trixie main\ndeb https://a.test/d trixie-updates main\n"
		       "deb http://s.test/security trixie-security main\n");
}

static void the_setting_is_one_url(void **state)
{
	static const char *const bad[] = { "", "a.test/debian", "http://", "http://a.test x",
					   "http://a\ndeb x" };
	AUTO_MIRRORS struct mirrors m = { 0 };
	AUTO_FREE char *guest = NULL;
	struct err e;

	(void)state;
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_null(debian_mirror(&(struct debian_source){ .mirror = bad[i] }, &e));
	assert_int_equal(mirrors_choose("file:///srv/debian/", &m, &e), 0);
	assert_string_equal(m.uri[POCKET_RELEASE], "file:///srv/debian");
	guest = mirrors_for_guest(&m);
	assert_string_equal(guest, "");
}

static void proxies_are_kept_and_hooks_are_not(void **state)
{
	AUTO_BUF struct buf kept = { 0 };

	(void)state;
	apt_settings_filter(
		"APT::Architectures:: \"i386\";\nAPT::Update::Post-Invoke:: \"hook\";\nAcquire::http \"\";\n"
		"Acquire::http::Proxy \"http://p.test\";\nacquire::allowinsecurerepositories \"1\";\n"
		"Acquire::gpgv::Options:: \"--lax\";\nDPkg::Pre-Invoke:: \"hook\";\n",
		&kept);
	assert_string_equal(buf_str(&kept), "Acquire::http::Proxy \"http://p.test\";\n");
}

static void a_simulation_becomes_few_dpkg_calls(void **state)
{
	static const char simulation[] =
		"NOTE: only a simulation\nRemv old [1.0] [x:amd64 ]\n"
		"Inst g++ [4:13] (4:14.2~rc1 Debian:13/stable, Security:13 [amd64]) [y:amd64 ]\n"
		"Inst libc6 (2 Debian [amd64])\nConf libc6 (2 Debian [amd64])\n"
		"Inst b:amd64 (1 Debian [all])\nConf b (1 Debian [all])\n"
		"Inst c (1 Debian [all]) []\nConf c (1 Debian [all])\nConf g++ (4:14 Debian [amd64])\n";
	AUTO_PLAN struct apt_plan plan = { 0 };
	AUTO_STRV struct strv essential = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *file = NULL;
	struct err e;

	(void)state;
	assert_int_equal(apt_plan_parse(simulation, &plan, &e), 0);
	file = apt_step_file(&plan.v[1]);
	assert_string_equal(file, "g++_4%3a14.2~rc1_amd64.deb");
	assert_int_equal(kit_plan_text(&(struct kit){ .plan = &plan }, &text), 9);
	assert_string_equal(text.data, "remove old\nunpack g++.deb libc6.deb\nconfigure libc6\nunpack "
				       "b.deb\nconfigure b\nunpack c.deb\n");
	buf_free(&text);
	strv_add(&essential, "libc6");
	assert_int_equal(kit_plan_text(&(struct kit){ .plan = &plan, .essential = &essential }, &text), 4);
	assert_string_equal(text.data, "preinst libc6\nessential libc6\npreinst g++ b c\n");
}

static void odd_names_go_no_further(void **state)
{
	static const char *const lines[] = { "Inst ../a (1 D [all])",
					     "Inst a (../1 D [all])",
					     "Inst a (1 D [../b])",
					     "Inst a (1 D [])",
					     "Inst a (1 D ])",
					     "Inst a",
					     "Conf -a",
					     "Remv a;b" };
	static const char *const requests[] = { "",    "-o", "jq-", "./a.deb", "?essential",
						"a b", "JQ", "a=",  "a=1 b",   "a*" };
	struct err e;

	(void)state;
	for (size_t i = 0; i < COUNT(lines); i++) {
		AUTO_PLAN struct apt_plan plan = { 0 };

		assert_int_equal(apt_plan_parse(lines[i], &plan, &e), -EBADMSG);
	}
	for (size_t i = 0; i < COUNT(requests); i++) {
		AUTO_STRV struct strv packages = { 0 };

		strv_add(&packages, requests[i]);
		assert_int_equal(debian_kit(&(struct debian_source){ 0 }, "none", &packages, "none", &e),
				 -EINVAL);
	}
	assert_true(apt_request_valid("libstdc++-14-dev") && apt_request_valid("g++=4:14.2.0-1"));
}

static void a_kit_is_for_one_release(void **state)
{
	struct err e;

	(void)state;
	put_text("status", "Package: base-files\nStatus: install ok installed\nVersion: 13ubuntu10\n");
	assert_int_equal(debian_kit(&(struct debian_source){ 0 }, "status", &(struct strv){ 0 }, "kit", &e),
			 -ENOTSUP);
}

static void an_unsigned_mirror_is_refused_whatever_apt_is_told(void **state)
{
	char *mirror, *settings;
	struct err e;

	(void)state;
	if (!file_exists(AT_FDCWD, "/usr/bin/apt-get") ||
	    !file_exists(AT_FDCWD, "/usr/share/keyrings/debian-archive-keyring.gpg")) {
		print_message("skipped: apt or debian-archive-keyring is not installed\n");
		skip();
	}
	mirror = xformat("file:///proc/%d/cwd/mirror", getpid());
	settings = xformat("Acquire::AllowInsecureRepositories \"true\";\n"
			   "APT::Update::Pre-Invoke { \"touch /proc/%d/cwd/hooked\"; };\n",
			   getpid());
	put_text("apt.conf", settings);
	put_text("mirror/dists/trixie/Release", "Origin: Debian\nCodename: trixie\nComponents: main\n");
	setenv("APT_CONFIG", "apt.conf", 1);
	assert_int_equal(debian_seed(&(struct debian_source){ .mirror = mirror }, "seed", "kit", &e), -EIO);
	unsetenv("APT_CONFIG");
	assert_contains(e.msg, "is not signed");
	assert_contains(e.msg, "the setting `mirror`");
	assert_false(file_exists(AT_FDCWD, "hooked") || file_exists(AT_FDCWD, "seed"));
	free(mirror);
	free(settings);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_line_sources),
		cmocka_unit_test(deb822_sources),
		HOME_TEST(only_debians_own_archive_counts),
		HOME_TEST(updates_security_and_mirror_lists),
		cmocka_unit_test(the_setting_is_one_url),
		cmocka_unit_test(proxies_are_kept_and_hooks_are_not),
		cmocka_unit_test(a_simulation_becomes_few_dpkg_calls),
		cmocka_unit_test(odd_names_go_no_further),
		HOME_TEST(a_kit_is_for_one_release),
		HOME_TEST(an_unsigned_mirror_is_refused_whatever_apt_is_told),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
