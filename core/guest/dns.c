#include "guest/dns.h"

#include <ctype.h>

#include "base/text.h"

enum {
	HEAD = 12,
	NAME_LIMIT = 253,
	LABEL_LIMIT = 63,
	TYPE_A = 1,
	TYPE_PTR = 12,
	CLASS_IN = 1,
	CODE_FORMAT = 1,
	CODE_NO_NAME = 3,
	BUCKETS = 4096,
};

/* A slot's number, plus GUEST_ADDRESS + 1, is its address. Links are slot numbers plus one. */
static struct {
	char *name;
	uint32_t next;
} slots[STAND_INS];
static uint32_t buckets[BUCKETS], next_slot;

static uint32_t *bucket_of(const char *name)
{
	uint32_t hash = 2166136261U;

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * 16777619U;
	return &buckets[hash % BUCKETS];
}

static uint32_t *link_to(const char *name)
{
	uint32_t *link = bucket_of(name);

	while (*link && !text_is(slots[*link - 1].name, name))
		link = &slots[*link - 1].next;
	return link;
}

static uint32_t stand_in(const char *name)
{
	const uint32_t known = *link_to(name), slot = next_slot;

	if (known)
		return GUEST_ADDRESS + known;
	next_slot = (slot + 1) % STAND_INS;
	if (slots[slot].name)
		*link_to(slots[slot].name) = slots[slot].next;
	free(slots[slot].name);
	slots[slot].name = xstrdup(name);
	slots[slot].next = 0;
	*link_to(name) = slot + 1;
	return GUEST_ADDRESS + slot + 1;
}

const char *dns_name(uint32_t address)
{
	const uint32_t slot = address - GUEST_ADDRESS - 1;

	return slot < STAND_INS ? slots[slot].name : NULL;
}

/* Returns where the question's name ends, or 0. */
static size_t read_name(const uint8_t *query, size_t len, char name[NAME_LIMIT + 1])
{
	size_t at = HEAD, out = 0;

	for (; at < len && query[at]; at += query[at] + 1U) {
		const size_t label = query[at];

		if (label > LABEL_LIMIT || label >= len - at || out + (out > 0) + label > NAME_LIMIT)
			return 0;
		if (out)
			name[out++] = '.';
		for (size_t i = 1; i <= label; i++) {
			if (!isgraph(query[at + i]) || query[at + i] == '.')
				return 0;
			name[out++] = (char)tolower(query[at + i]);
		}
	}
	name[out] = '\0';
	return at < len ? at + 1 : 0;
}

size_t dns_answer(const uint8_t *query, size_t len, uint8_t answer[DNS_PACKET_MAX])
{
	/* The question's name, A, IN, a minute to live, four bytes. */
	static const uint8_t record[] = { 0xc0, HEAD, 0, TYPE_A, 0, CLASS_IN, 0, 0, 0, 60, 0, 4 };
	char name[NAME_LIMIT + 1];
	unsigned type, class;
	uint32_t address;
	size_t end;

	if (len < HEAD || (query[2] & 0x80))
		return 0;
	memset(answer, 0, HEAD);
	memcpy(answer, query, 2);
	answer[2] = 0x84 | (query[2] & 0x01); /* an authoritative response */
	answer[3] = 0x80; /* recursion available */
	end = read_name(query, len, name);
	if (!end || len - end < 4 || (query[2] & 0x78) || query[4] != 0 || query[5] != 1) {
		answer[3] |= CODE_FORMAT;
		return HEAD;
	}
	type = (unsigned)query[end] << 8 | query[end + 1];
	class = (unsigned)query[end + 2] << 8 | query[end + 3];
	end += 4;
	answer[5] = 1;
	memcpy(answer + HEAD, query + HEAD, end - HEAD);
	if (type == TYPE_PTR || text_ends(name, ".invalid"))
		answer[3] |= CODE_NO_NAME;
	if (type != TYPE_A || class != CLASS_IN || !*name || (answer[3] & CODE_NO_NAME))
		return end;
	address = text_is(name, "localhost") || text_ends(name, ".localhost") ? 0x7f000001 : stand_in(name);
	answer[7] = 1;
	memcpy(answer + end, record, sizeof(record));
	end += sizeof(record);
	for (int shift = 24; shift >= 0; shift -= 8)
		answer[end++] = (uint8_t)(address >> shift);
	return end;
}
