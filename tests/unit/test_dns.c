#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <string.h>

#include "guest/dns.h"

enum { TYPE_A = 1, TYPE_PTR = 12, TYPE_AAAA = 28, CODE_FORMAT = 1, CODE_NO_NAME = 3 };

struct packet {
	uint8_t bytes[DNS_PACKET_MAX];
	size_t len;
};

static struct packet query(const char *name, uint8_t type)
{
	struct packet p = { { 0x12, 0x34, 0x01, 0, 0, 1 }, 12 };

	while (*name) {
		const size_t label = strcspn(name, ".");

		p.bytes[p.len++] = (uint8_t)label;
		memcpy(p.bytes + p.len, name, label);
		p.len += label;
		name += label + (name[label] == '.');
	}
	p.bytes[p.len + 2] = type;
	p.bytes[p.len + 4] = 1;
	p.len += 5;
	return p;
}

static struct packet answer_to(struct packet q)
{
	struct packet a;

	a.len = dns_answer(q.bytes, q.len, a.bytes);
	return a;
}

static uint32_t address_of(const char *name)
{
	const struct packet a = answer_to(query(name, TYPE_A));
	uint32_t address = 0;

	assert_memory_equal(a.bytes, "\x12\x34\x85\x80\0\1\0\1\0\0\0\0", 12);
	for (size_t i = a.len - 4; i < a.len; i++)
		address = address << 8 | a.bytes[i];
	return address;
}

static void assert_no_address(struct packet q, int code)
{
	const struct packet a = answer_to(q);

	assert_true(a.len >= 12);
	assert_int_equal(a.bytes[3] & 0x0f, code);
	assert_int_equal(a.bytes[7], 0);
}

static void an_address_leads_back_to_its_name(void **state)
{
	const uint32_t address = address_of("Example.TEST");

	(void)state;
	assert_string_equal(dns_name(address), "example.test");
	assert_int_equal(address_of("example.test"), address);
	assert_int_not_equal(address_of("other.test"), address);
	assert_int_equal(address_of("app.localhost"), 0x7f000001);
	assert_null(dns_name(GUEST_ADDRESS));
	assert_null(dns_name(GUEST_ADDRESS + STAND_INS + 1));
}

static void other_questions_get_no_address(void **state)
{
	(void)state;
	assert_no_address(query("example.test", TYPE_AAAA), 0);
	assert_no_address(query("", TYPE_A), 0);
	assert_no_address(query("a.invalid", TYPE_A), CODE_NO_NAME);
	assert_no_address(query("2.0.18.198.in-addr.arpa", TYPE_PTR), CODE_NO_NAME);
}

static void malformed_queries_are_refused(void **state)
{
	const struct packet whole = query("example.test", TYPE_A);
	struct packet q = whole;

	(void)state;
	for (q.len = 0; q.len < 12; q.len++)
		assert_int_equal(answer_to(q).len, 0);
	for (; q.len < whole.len; q.len++)
		assert_no_address(q, CODE_FORMAT);
	q.bytes[12] = 0xc0; /* a pointer */
	assert_no_address(q, CODE_FORMAT);
	assert_no_address(query("a\r\nb.test", TYPE_A), CODE_FORMAT);
	assert_int_equal(answer_to(answer_to(whole)).len, 0);
}

static void a_name_has_at_most_253_bytes(void **state)
{
	char name[255] = "";

	(void)state;
	memset(name, 'a', 253);
	name[63] = name[127] = name[191] = '.';
	assert_string_equal(dns_name(address_of(name)), name);
	name[253] = 'a';
	assert_no_address(query(name, TYPE_A), CODE_FORMAT);
}

static void the_oldest_address_is_used_again(void **state)
{
	const uint32_t first = address_of("first.test");
	char name[32];

	(void)state;
	for (int i = 1; i <= STAND_INS; i++) {
		snprintf(name, sizeof(name), "n%d.test", i);
		assert_int_equal(address_of(name) == first, i == STAND_INS);
	}
	assert_string_equal(dns_name(first), name);
	assert_string_equal(dns_name(address_of("first.test")), "first.test");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_leads_back_to_its_name),
		cmocka_unit_test(other_questions_get_no_address),
		cmocka_unit_test(malformed_queries_are_refused),
		cmocka_unit_test(a_name_has_at_most_253_bytes),
		cmocka_unit_test(the_oldest_address_is_used_again),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
