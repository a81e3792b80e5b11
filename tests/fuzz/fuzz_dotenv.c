/* .env files: no secret's value is left, and with no secrets no byte changes. */
#include "base/text.h"
#include "proxy/dotenv.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[] = "T", other[] = "U", value[] = "VALUE";
	const struct dotenv_secret secrets[] = { { name, value, NULL }, { other, NULL, NULL } };
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv others = { 0 };

	buf_add(&text, data, size);
	dotenv_clean(&text, secrets, 0, &others);
	if (text.len != size || (size && memcmp(text.data, data, size) != 0))
		abort();
	dotenv_clean(&text, secrets, COUNT(secrets), &others);
	if (size && data[0] < 0xfe && memmem(buf_str(&text), text.len, value, strlen(value)))
		abort();
	return 0;
}
