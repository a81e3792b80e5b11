#include "policy_fixture.h"
#include "proxy/path_match.h"

TEST(names_have_one_spelling)
{
	static const char *const cases[][2] = {
		{ "Example.COM.", "example.com" },
		{ "B\u00dccher.example", "xn--bcher-kva.example" },
		{ "a\u3002example", "a.example" },
		{ "_srv.a-b.example", "_srv.a-b.example" },
		{ "0x7f.1", "127.0.0.1" },
		{ "2130706433", "127.0.0.1" },
		{ "0177.0.0.01.", "127.0.0.1" },
		{ "\uff11\uff12\uff17.0.0.1", "127.0.0.1" },
		{ "[::FFFF:7f00:1]", "127.0.0.1" },
		{ "[FD00:0::01]", "fd00::1" },
		{ "HOST.wks.internal.", "localhost" },
		{ "1.example", "1.example" },
		{ "" },
		{ "." },
		{ "a..b" },
		{ "a.b.." },
		{ "a b" },
		{ "a/b" },
		{ "a\r\nb" },
		{ "a@b" },
		{ "*.a" },
		{ "-a" },
		{ "1.2.3.256" },
		{ "1.2.3.4.5" },
		{ "4294967296" },
		{ "a.1" },
		{ "127.0.0.1 x" },
		{ "fe80::1%eth0" },
		{ "[::1" },
		{ "a:80" },
		{ "\xff.example" },
		{ "a\uff0fb.example" },
	};
	char out[HOST_MAX + 1], name[300] = { 0 };

	for (size_t i = 0; i < COUNT(cases); i++) {
		if (host_normalise(cases[i][0], out) != (cases[i][1] != NULL))
			fail_msg("wrong for '%s'", cases[i][0]);
		if (cases[i][1])
			assert_string_equal(out, cases[i][1]);
	}
	for (size_t i = 0; i < HOST_MAX; i++)
		name[i] = i % 64 == 63 ? '.' : 'a';
	assert_true(host_normalise(name, out));
	name[HOST_MAX] = 'a';
	assert_false(host_normalise(name, out));
}

TEST(a_bad_rule_names_its_fault)
{
	static const char *const cases[][2] = {
		{ "", "expected a host" },
		{ "@nmp", "'@npm'" },
		{ "@zzzzzz", "@crates" },
		{ "GET @npm", "alone" },
		{ "@npm,@go", "alone" },
		{ "a.test, b.test", "its own" },
		{ "a.test,b.test", "its own" },
		{ "a.test:0", "65535" },
		{ "a.test:65536", "65535" },
		{ "a.*.test", "first label" },
		{ "10.0.*.*", "range" },
		{ "10.0.0.1/8", "first address" },
		{ "10.0.0.0/33", "32 bits" },
		{ "a.test/x?y=1", "query" },
		{ "a.test/x/../y", "'..'" },
		{ "ssh://a.test", "scheme" },
		{ "GET a.test/x y", "%20" },
		{ "a.test/\x1b", "control" },
		{ "https://u:made-up@a.test", "login" },
	};
	struct rule rule;
	struct route route;

	for (size_t i = 0; i < COUNT(cases); i++) {
		assert_int_equal(rule_parse(cases[i][0], &rule, &e), -EINVAL);
		assert_contains(e.msg, cases[i][1]);
		assert_null(strstr(e.msg, "made-up"));
	}
	assert_int_equal(route_parse("a.test=b.test:1", &route, &e), -EINVAL);
	assert_contains(e.msg, "needs a port");
	assert_int_equal(route_parse("localhost:1=b.test:1", &route, &e), -EINVAL);
	assert_int_equal(route_parse("a.test:1=http://b.test:1", &route, &e), -EINVAL);
	assert_int_equal(route_parse(" A.test:1 = [::1]:2 ", &route, &e), 0);
	assert_string_equal(route.host, "::1");
}

TEST(hosts_and_ports_match)
{
	use(NULL, NULL, NULL);
	assert_true(decide(NULL, "https://a.test").unruled);
	use(ARGV("A.test.", "*.b.test:443", "api-*.c.test", "http://d.test/", "8.8.0.0/16",
		 "[2606:4700::1]:53"),
	    NULL, NULL);
	ALLOWED(NULL, "http://a.test:22", "https://x.b.test", "https://x.y.b.test", "https://api-1.c.test",
		"http://d.test", "https://8.8.4.4", "https://134744072", "http://[2606:4700:0::1]:53");
	DENIED(NULL, "https://x.a.test", "https://xa.test", "https://a.test.x", "https://b.test",
	       "https://xb.test", "http://x.b.test", "https://api-1.x.c.test", "https://d.test",
	       "https://8.9.0.0");
	use(ARGV("*"), NULL, NULL);
	ALLOWED(NULL, "https://a.test", "https://single", "https://8.8.8.8");
	DENIED(NULL, "http://localhost", "http://host.wks.internal", "http://0x7f.1", "http://10.0.0.1",
	       "http://[::1]");
	use(ARGV("127.0.0.1:3000"), NULL, NULL);
	ALLOWED(NULL, "http://" HOST_ALIAS ":3000");
	DENIED(NULL, "http://" HOST_ALIAS ":3001");
}

TEST(deny_wins_and_is_named)
{
	use(ARGV("*.a.test"), ARGV("x.a.test", "delete y.a.test", "z.test/x"), NULL);
	assert_string_equal(decide(NULL, "https://x.a.test").rule, "x.a.test");
	assert_false(decide(NULL, "https://x.a.test").unruled);
	assert_int_equal(decide(NULL, "https://y.a.test").verdict, VERDICT_PER_REQUEST);
	assert_true(decide(NULL, "https://z.test").unruled);
	ALLOWED("GET", "https://y.a.test/");
	DENIED("DELETE", "https://y.a.test/");
	DENIED("Delete", "https://y.a.test/");
	assert_int_equal(policy_add(policy, VERDICT_ALLOW, "x.a.test", &e), 0);
	DENIED(NULL, "https://x.a.test");
	ALLOWED(NULL, "https://w.a.test");
	assert_int_equal(policy_add(policy, VERDICT_DENY, "*", &e), 0);
	DENIED(NULL, "https://w.a.test");
}

TEST(an_allowed_path_holds_under_every_reading)
{
	use(ARGV("GET a.test/pub/*", "POST a.test/one", "a.test/@s%2fp", "GET b.test", "b.test"), NULL, NULL);
	assert_int_equal(decide(NULL, "https://a.test").verdict, VERDICT_PER_REQUEST);
	ALLOWED(NULL, "https://b.test");
	ALLOWED("HEAD", "https://a.test/pub/");
	ALLOWED("GET", "https://a.test/pub/x/y?z=/../..", "https://a.test/%70ub/x",
		"https://a.test/pub/x/../y", "https://a.test/pub//x;v=1", "https://a.test/pub/a%2Fb%20c",
		"https://a.test/@s%2Fp", "https://a.test/pub/100%");
	DENIED("GET", "https://a.test/pub", "https://a.test/PUB/x", "https://a.test/pub/../x",
	       "https://a.test/pub/%2e%2E/x", "https://a.test/pub/..%2fx", "https://a.test/pub/..\\x",
	       "https://a.test/pub/..%5cx", "https://a.test/pub/..;/x", "https://a.test/pub/%252e%252e/x",
	       "https://a.test/pub//../x", "https://a.test/x/../pub/y", "https://a.test/pub%2fx",
	       "https://a.test/pub/a%2fb/../../x", "https://a.test/pub/%c0%ae%c0%ae/x",
	       "https://a.test/pub/%u002e%u002e/x", "https://a.test/pub/.%09./x",
	       "https://a.test/pub/..%00/x", "https://a.test/x?/pub/", "https://a.test/one");
	ALLOWED("POST", "https://a.test/one?x");
	DENIED("POST", "https://a.test/one/", "https://a.test/one2", "https://a.test/pub/x");
	DENIED("post", "https://a.test/one");
}

TEST(a_denied_path_holds_under_any_reading)
{
	AUTO_BUF struct buf url = { 0 };

	use(ARGV("a.test"), ARGV("a.test/admin/*", "a.test/*.key"), NULL);
	DENIED("GET", "https://a.test/admin", "https://a.test/ADMIN/x", "https://a.test//admin/x",
	       "https://a.test/%61dmin/x", "https://a.test/x/../admin/y", "https://a.test/admin/../x",
	       "https://a.test/admin;a/x", "https://a.test/admin%2fx", "https://a.test/\\admin\\x",
	       "https://a.test/a.key/", "https://a.test/a.key#x", "https://a.test/a.key%00.png",
	       "https://a.test/a.key;x/y");
	ALLOWED("GET", "https://a.test/administer", "https://a.test/x/admin/y", "https://a.test/?/admin/",
		"https://a.test");
	buf_puts(&url, "https://a.test/");
	for (size_t i = 1; i < PATH_BYTES_MAX; i++)
		buf_putc(&url, 'a');
	ALLOWED("GET", url.data);
	buf_putc(&url, 'a');
	DENIED("GET", url.data);
}

TEST(special_addresses_must_be_named)
{
	static const char *const special[] = {
		"127.0.0.1",
		"127.9.9.9",
		"0.0.0.0",
		"0.1.2.3",
		"10.0.0.1",
		"172.16.0.0",
		"172.31.255.255",
		"192.168.1.1",
		"169.254.1.1",
		"100.64.0.1",
		"100.127.255.255",
		"198.19.0.1",
		"224.0.0.1",
		"255.255.255.255",
		"::",
		"::1",
		"::ffff:10.0.0.1",
		"::10.0.0.1",
		"64:ff9b::10.0.0.1",
		"64:ff9b:1::1",
		"2002:7f00:1::",
		"2001::1",
		"fc00::1",
		"fd12::1",
		"fe80::1",
		"fec0::1",
		"ff02::1",
	};
	static const char *const open[] = { "8.8.8.8",          "172.15.255.255", "172.32.0.0",
					    "100.128.0.0",      "198.20.0.0",     "2606:4700::1",
					    "64:ff9b::8.8.8.8", "::ffff:8.8.8.8" };

	use(ARGV("*", "a.test"), NULL, NULL);
	for (size_t i = 0; i < COUNT(special); i++)
		if (permits(NULL, "https://a.test", special[i]))
			fail_msg("%s is permitted", special[i]);
	for (size_t i = 0; i < COUNT(open); i++)
		assert_true(permits(NULL, "https://a.test", open[i]));
	use(ARGV("a.test", "10.1.0.0/16", "localhost:3000", "GET 10.2.0.1"),
	    ARGV("10.1.9.9", "8.8.8.8", "9.9.9.9/x"), NULL);
	assert_true(permits(NULL, "https://a.test", "10.1.0.1"));
	assert_true(permits(NULL, "http://localhost:3000", "::1"));
	assert_false(permits(NULL, "http://localhost:3000", "10.0.0.1"));
	assert_false(permits(NULL, "https://a.test", "127.0.0.1"));
	assert_false(permits(NULL, "https://a.test", "10.1.9.9"));
	assert_false(permits(NULL, "https://a.test", "64:ff9b::8.8.8.8"));
	/* Nobody would read these connections' requests. */
	assert_false(permits(NULL, "https://a.test", "10.2.0.1"));
	assert_false(permits(NULL, "https://a.test", "9.9.9.9"));
	assert_true(permits(NULL, "https://10.2.0.1", "10.2.0.1"));
	use(ARGV("localhost"), ARGV("127.0.0.1:22"), NULL);
	DENIED(NULL, "http://localhost:22", "http://0.0.0.0:22", "http://[::1]:22");
}

TEST(a_route_allows_its_name_and_yields_to_deny)
{
	struct decision d;

	use(NULL, ARGV("POST w.test", "10.0.0.9"),
	    ARGV("w.test:80=10.0.0.1:1", "w.test:80=127.0.0.1:8123", "x.test:80=10.0.0.9:1",
		 "y.test:80=db.test:1"));
	d = decide("GET", "http://w.test/");
	assert_int_equal(d.verdict, VERDICT_ALLOW);
	assert_string_equal(d.route_host, "127.0.0.1");
	assert_int_equal(d.route_port, 8123);
	assert_int_equal(decide(NULL, "http://w.test").route_port, 8123);
	assert_true(permits(NULL, "http://w.test", "127.0.0.1"));
	assert_true(permits(NULL, "http://y.test", "10.0.0.8"));
	assert_false(permits(NULL, "http://y.test", "10.0.0.9"));
	DENIED("POST", "http://w.test/");
	DENIED(NULL, "https://w.test", "http://x.test", "http://127.0.0.1:8123", "http://db.test:1");
}

static char *suggestion(const char *method, const char *text)
{
	struct url url;
	const struct target target = target_of(method, text, &url);

	return policy_suggest(policy, &target);
}

TEST(a_suggestion_is_narrow_and_plain)
{
	use(ARGV("GET a.test/pub/*"), NULL, NULL);
	assert_made(suggestion("GET", "https://b.test/x"), "b.test");
	assert_made(suggestion(NULL, "https://b.test:5432"), "b.test:5432");
	assert_made(suggestion(NULL, "http://[::1]"), "[::1]:80");
	assert_made(suggestion("PUT", "https://a.test/x/y?key=1"), "PUT a.test/x/y");
	assert_made(suggestion("PUT", "https://a.test/x/'$(y)"), "PUT a.test/x/*");
	assert_made(suggestion("PUT", "https://a.test/x/../y"), "PUT a.test");
	assert_made(suggestion("$(x)", "https://a.test/"), "a.test");
}

/* A model of a server: it decodes once, or not at all, and walks the parts. Returns the first that is left.
 */
static const char *folder_served(const char *const (*parts)[2], const size_t *chosen, size_t count,
				 bool decodes)
{
	const char *stack[8];
	size_t depth = 0;

	for (size_t i = 0; i < count; i++) {
		const char *part = parts[chosen[i]][decodes];

		if (text_is(part, ".."))
			depth -= depth > 0;
		else if (*part && !text_is(part, "."))
			stack[depth++] = part;
	}
	return depth ? stack[0] : "";
}

TEST(no_spelling_gets_past_a_path_rule)
{
	static const char *const parts[][2] = { { "pub", "pub" },   { "pub", "pub" },   { "%70ub", "pub" },
						{ "key", "key" },   { "k%65y", "key" }, { "..", ".." },
						{ "%2e%2E", ".." }, { ".", "." },       { "", "" } };
	size_t allowed = 0, denied = 0;
	unsigned seed = 3;

	use(ARGV("a.test/pub/*", "b.test"), ARGV("b.test/key/*"), NULL);
	for (int round = 0; round < 1000; round++) {
		size_t chosen[8], count = 1 + (size_t)rand_r(&seed) % COUNT(chosen);
		AUTO_BUF struct buf path = { 0 };
		AUTO_FREE char *rule = NULL;
		struct target a = { "a.test", 443, "GET", NULL }, b = { "b.test", 443, "GET", NULL };

		for (size_t i = 0; i < count; i++) {
			chosen[i] = (size_t)rand_r(&seed) % COUNT(parts);
			buf_printf(&path, "/%s", parts[chosen[i]][0]);
		}
		a.path = b.path = path.data;
		for (int decodes = 0; decodes < 2; decodes++) {
			const char *folder = folder_served(parts, chosen, count, decodes);

			if (policy_decide(policy, &a).verdict == VERDICT_ALLOW) {
				assert_true(text_ends(folder, "ub"));
				allowed++;
			}
			if (*folder == 'k') {
				assert_int_equal(policy_decide(policy, &b).verdict, VERDICT_DENY);
				denied++;
			}
		}
		rule = policy_suggest(policy, &a);
		assert_int_equal(rule_parse(rule, &(struct rule){ 0 }, &e), 0);
	}
	assert_true(allowed > 100 && denied > 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_have_one_spelling),
		cmocka_unit_test(a_bad_rule_names_its_fault),
		cmocka_unit_test(hosts_and_ports_match),
		cmocka_unit_test(deny_wins_and_is_named),
		cmocka_unit_test(an_allowed_path_holds_under_every_reading),
		cmocka_unit_test(a_denied_path_holds_under_any_reading),
		cmocka_unit_test(special_addresses_must_be_named),
		cmocka_unit_test(a_route_allows_its_name_and_yields_to_deny),
		cmocka_unit_test(a_suggestion_is_narrow_and_plain),
		cmocka_unit_test(no_spelling_gets_past_a_path_rule),
	};

	return cmocka_run_group_tests(tests, NULL, forget_policy);
}
