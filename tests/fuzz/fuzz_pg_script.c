/* SQL for psql: any value is accepted as it was written, and nothing that is accepted leaves a quote open. */
#include "base/text.h"
#include "data/pg_script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf text = { 0 }, value = { 0 }, checked = { 0 }, sql = { 0 }, again = { 0 };

	buf_add(&text, size ? (const char *)data : "", size);
	pg_put_value(&value, (struct datum){ buf_str(&text), size });
	if (!pg_put_sql(&checked, value.data) || !text_is(checked.data, value.data) ||
	    strchr(value.data, '\n'))
		abort();
	if (!pg_put_sql(&sql, buf_str(&text)))
		return 0;
	if (!pg_put_sql(&again, buf_str(&sql)))
		abort();
	buf_puts(&sql, ";\n\\! x");
	if (pg_put_sql(&again, sql.data))
		abort();
	return 0;
}
