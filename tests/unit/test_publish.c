#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <arpa/inet.h>
#include <cmocka.h>

#include "run/publish.h"

static struct address address(const char *text)
{
	struct address out;

	assert_int_equal(inet_pton(AF_INET6, text, &out), 1);
	return out;
}

static void assert_published(const char *text, const char *at, unsigned outside, unsigned inside)
{
	const struct address wanted = address(at);
	struct published p;

	assert_true(published_parse(text, &p));
	assert_memory_equal(&p.address, &wanted, sizeof(wanted));
	assert_int_equal(p.outside, outside);
	assert_int_equal(p.inside, inside);
}

static void ports_are_on_loopback_unless_an_address_is_given(void **state)
{
	static const char *const bad[] = { "",     "0",     "80:",       ":80",   "65536",
					   "a:80", "1:2:3", "::1:80:80", "80/udp" };
	struct published p;

	(void)state;
	assert_published("3000", "::ffff:127.0.0.1", 3000, 3000);
	assert_published("0:80", "::ffff:127.0.0.1", 0, 80);
	assert_published("0.0.0.0:80", "::ffff:0.0.0.0", 80, 80);
	assert_published("192.0.2.1:8080:80", "::ffff:192.0.2.1", 8080, 80);
	assert_published("[::1]:8080:80", "::1", 8080, 80);
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_false(published_parse(bad[i], &p));
}

static bool holds(const char *range, const char *source)
{
	const struct address from = address(source);
	struct subnet subnet;

	assert_true(subnet_parse(range, &subnet));
	return address_within(&from, &subnet.address, subnet.bits);
}

static void sources_match_to_the_bit(void **state)
{
	struct subnet subnet;

	(void)state;
	assert_true(holds("192.0.2.0/25", "::ffff:192.0.2.127"));
	assert_false(holds("192.0.2.0/25", "::ffff:192.0.2.128"));
	assert_false(holds("192.0.2.7", "::ffff:192.0.2.6"));
	assert_false(holds("0.0.0.0/0", "2001:db8::1"));
	assert_true(holds("2001:db8::/32", "2001:db8:1::1"));
	assert_false(subnet_parse("192.0.2.0/33", &subnet));
	assert_false(subnet_parse("example.test/8", &subnet));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ports_are_on_loopback_unless_an_address_is_given),
		cmocka_unit_test(sources_match_to_the_bit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
