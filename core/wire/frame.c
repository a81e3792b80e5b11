#include "wire/frame.h"

#include <endian.h>
#include <errno.h>

#include "base/text.h"

static uint32_t get_number(const char *at)
{
	uint32_t value;

	memcpy(&value, at, sizeof(value));
	return be32toh(value);
}

ssize_t frame_parse(const char *data, size_t size, struct frame *out)
{
	uint32_t len;

	*out = (struct frame){ 0 };
	if (size < FRAME_HEAD)
		return 0;
	len = get_number(data + 5);
	if ((uint8_t)data[0] >= FRAME_TYPE_COUNT || len > FRAME_BODY_MAX)
		return -EBADMSG;
	if (len > size - FRAME_HEAD)
		return 0;
	*out = (struct frame){ (enum frame_type)data[0], get_number(data + 1), data + FRAME_HEAD, len };
	return FRAME_HEAD + (ssize_t)len;
}

void frame_head(char head[FRAME_HEAD], enum frame_type type, uint32_t channel, size_t len)
{
	const uint32_t numbers[] = { htobe32(channel), htobe32((uint32_t)len) };

	head[0] = (char)type;
	memcpy(head + 1, numbers, sizeof(numbers));
}

void fields_pack(const struct strv *fields, struct buf *out)
{
	for (size_t i = 0; i < fields->n; i++)
		buf_add(out, fields->v[i], strlen(fields->v[i]) + 1);
}

void fields_unpack(const char *body, size_t len, struct strv *out)
{
	strv_split(out, body, len, '\0');
}

void fields_all(const struct strv *fields, const char *key, struct strv *values)
{
	for (size_t i = 0; i < fields->n; i++) {
		const char *rest = text_after(fields->v[i], key);

		if (rest && *rest == '=')
			strv_add(values, rest + 1);
	}
}

uint64_t fields_number(const struct strv *fields, const char *key)
{
	const char *text = strv_getenv(fields, key);
	uint64_t value;

	return text && parse_count(text, UINT64_MAX, &value) ? value : 0;
}

void fields_add_bytes(struct strv *fields, const char *key, const void *data, size_t len)
{
	AUTO_FREE char *hex = xalloc(2 * len + 1);

	text_hex(data, len, hex);
	strv_addf(fields, "%s=%s", key, hex);
}

bool fields_bytes(const struct strv *fields, const char *key, void *data, size_t len)
{
	const char *hex = strv_getenv(fields, key);

	if (!hex || strlen(hex) != 2 * len || strspn(hex, "0123456789abcdef") != 2 * len)
		return false;
	for (size_t i = 0; i < len; i++)
		((uint8_t *)data)[i] = (uint8_t)strtoul((char[]){ hex[2 * i], hex[2 * i + 1], 0 }, NULL, 16);
	return true;
}
