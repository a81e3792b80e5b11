#include "proxy/address_class.h"

#include <string.h>

struct range {
	struct address start;
	unsigned bits;
};

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (bits) }
/* clang-format on */

static const struct range special[] = {
	V4(0, 0, 0, 0, 8), /* this network */
	V4(10, 0, 0, 0, 8), /* private */
	V4(100, 64, 0, 0, 10), /* carriers' NAT, and many VPNs */
	V4(127, 0, 0, 0, 8), /* loopback */
	V4(168, 63, 129, 16, 32), /* Azure's host agent */
	V4(169, 254, 0, 0, 16), /* link-local, with the clouds' metadata services */
	V4(172, 16, 0, 0, 12), /* private */
	V4(192, 0, 0, 0, 24), /* protocol assignments */
	V4(192, 0, 2, 0, 24), /* documentation */
	V4(192, 88, 99, 0, 24), /* 6to4 relays */
	V4(192, 168, 0, 0, 16), /* private */
	V4(198, 18, 0, 0, 15), /* benchmarks, and a sandbox's stand-in addresses */
	V4(198, 51, 100, 0, 24), /* documentation */
	V4(203, 0, 113, 0, 24), /* documentation */
	V4(224, 0, 0, 0, 3), /* multicast, reserved and broadcast */
	{ { { 0x20, 0x01 } }, 23 }, /* protocol assignments, with Teredo */
	{ { { 0x20, 0x01, 0x0d, 0xb8 } }, 32 }, /* documentation */
	{ { { 0x3f, 0xff } }, 20 }, /* documentation */
};

static const struct range global_v6 = { { { 0x20 } }, 3 }, six_to_four = { { { 0x20, 0x02 } }, 16 },
			  nat64 = { { { 0, 0x64, 0xff, 0x9b } }, 96 };

static bool within(const struct address *a, const struct range *range)
{
	return address_within(a, &range->start, range->bits);
}

bool address_carried(const struct address *a, struct address *v4)
{
	if (!within(a, &nat64) && !within(a, &six_to_four))
		return false;
	*v4 = (struct address){ { [10] = 0xff, 0xff } };
	memcpy(v4->bytes + 12, a->bytes + (within(a, &nat64) ? 12 : 2), 4);
	return true;
}

bool address_is_special(const struct address *a)
{
	struct address carried;

	if (address_carried(a, &carried))
		a = &carried;
	for (size_t i = 0; i < COUNT(special); i++)
		if (within(a, &special[i]))
			return true;
	return !address_is_v4(a) && !within(a, &global_v6);
}
