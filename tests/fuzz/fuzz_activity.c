/* The hooks' records: what is accepted is exactly what was written, and the model takes it. */
#include "base/text.h"
#include "pool/predict.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct predictor *model = predict_load(NULL);
	AUTO_STRV struct strv records = { 0 };
	struct activity_event event;
	struct forecast forecast;

	if (activity_parse((const char *)data, size, &event)) {
		AUTO_FREE char *again = xformat("%c\t%s\t%s", event.kind, event.program, event.folder);

		if (strlen(again) != size || memcmp(again, data, size) != 0 || strchr(event.program, '/'))
			abort();
	}
	strv_split(&records, size ? (const char *)data : "", size, 0);
	for (size_t i = 0; i < records.n; i++) {
		int64_t now = 1 + (int64_t)i * 500;

		if (activity_parse(records.v[i], strlen(records.v[i]), &event))
			predict_activity(model, &event, now);
		else
			predict_run(model, "/r", now);
		if (predict_one(model, "/r", now, &forecast) && forecast.wanted > PREDICT_POOL_MAX)
			abort();
	}
	predict_free(model);
	return 0;
}
