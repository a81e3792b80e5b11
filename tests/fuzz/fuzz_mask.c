/* Masking agrees with a plain search, however the text is cut. The input starts with the value's length, the
 * size of a piece and the value. */
#include "base/text.h"
#include "proxy/encoding.h"
#include "proxy/needles.h"
#include "proxy/secret_value.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const char *value, const char *text, size_t size, size_t piece)
{
	AUTO_BUF struct buf want = { 0 }, got = { 0 };
	struct strv forms = { 0 };
	struct held_back held = { 0 };
	struct needles *n;

	encode_forms(&forms, value);
	buf_add(&want, text, size);
	for (size_t i = 0; i < forms.n; i++)
		for (size_t at = 0, len = strlen(forms.v[i]); at + len <= size; at++)
			if (memcmp(text + at, forms.v[i], len) == 0)
				memset(want.data + at, '*', len);
	n = needles_new(&forms);
	for (size_t at = 0; at < size; at += piece)
		needles_blank(n, &held, text + at, min_size(piece, size - at), false, &got);
	needles_blank(n, &held, "", 0, true, &got);
	if (got.len != size || memcmp(buf_str(&got), want.data, size) != 0)
		abort();
	needles_drop(n);
	buf_free(&held.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *value = NULL;

	if (size < 2)
		return 0;
	value = xstrndup((const char *)data + 2, min_size(data[0], size - 2));
	if (secret_expiry(value) < 0)
		abort();
	if (strlen(value) >= SECRET_VALUE_MIN)
		check(value, (const char *)data + 2, size - 2, data[1] + 1U);
	return 0;
}
