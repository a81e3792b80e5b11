#include "repo/oid.h"

#include "base/text.h"
#include "repo/git.h"

static int nibble(char c)
{
	return c <= '9' ? c - '0' : c - 'a' + 10;
}

bool oid_parse(const char *hex, size_t len, struct oid *out)
{
	*out = (struct oid){ 0 };
	if (!git_is_id(hex, len))
		return false;
	out->len = (uint8_t)(len / 2);
	for (size_t i = 0; i < out->len; i++)
		out->bytes[i] = (uint8_t)(nibble(hex[2 * i]) << 4 | nibble(hex[2 * i + 1]));
	return true;
}

struct oid_text oid_text(const struct oid *id)
{
	struct oid_text out = { "" };

	text_hex(id->bytes, min_size(id->len, OID_SHA256), out.s);
	return out;
}

void oid_hash_start(struct oid_hash *h, size_t id_len)
{
	h->len = id_len;
	if (id_len == OID_SHA1)
		SHA1Init(&h->sha1);
	else
		SHA256Init(&h->sha256);
}

void oid_hash_add(struct oid_hash *h, const void *data, size_t len)
{
	if (h->len == OID_SHA1)
		SHA1Update(&h->sha1, data, len);
	else
		SHA256Update(&h->sha256, data, len);
}

struct oid oid_hash_end(struct oid_hash *h)
{
	struct oid id = { .len = (uint8_t)h->len };

	if (h->len == OID_SHA1)
		SHA1Final(id.bytes, &h->sha1);
	else
		SHA256Final(id.bytes, &h->sha256);
	return id;
}

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct oid));
}

void oids_add(struct oids *s, const struct oid *id)
{
	if (s->n == s->cap)
		s->v = xresize(s->v, s->cap = s->cap * 2 + 16, sizeof(*s->v));
	s->v[s->n++] = *id;
}

void oids_sort(struct oids *s)
{
	size_t kept = 0;

	if (s->n)
		qsort(s->v, s->n, sizeof(*s->v), compare);
	for (size_t i = 0; i < s->n; i++)
		if (!kept || !oid_same(&s->v[kept - 1], &s->v[i]))
			s->v[kept++] = s->v[i];
	s->n = kept;
}

bool oids_has(const struct oids *sorted, const struct oid *id)
{
	return sorted->n && bsearch(id, sorted->v, sorted->n, sizeof(*id), compare);
}

void oids_print(const struct oids *s, const char *lead, struct buf *out)
{
	for (size_t i = 0; i < s->n; i++)
		buf_printf(out, "%s%s\n", lead, oid_text(&s->v[i]).s);
}

void oids_free(struct oids *s)
{
	free(s->v);
	*s = (struct oids){ 0 };
}
