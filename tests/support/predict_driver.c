/* Feeds the prediction model for the benchmarks. Each line of input is MILLISECONDS KIND FOLDER [PROGRAM],
 * where KIND is a hook's letter, r for a run, or anything else for time passing. Each line of output lists
 * what is wanted after it as ROOT=COUNT, in order of rank. */
#include <stdio.h>

#include "base/text.h"
#include "pool/predict.h"

static void feed(struct predictor *model, const struct strv *words)
{
	int64_t now = strtoll(words->v[0], NULL, 10);
	AUTO_FREE char *record =
		xformat("%s\t%s\t%s", words->v[1], words->n > 3 ? words->v[3] : "", words->v[2]);
	struct forecast all[PREDICT_REPOS_MAX];
	struct activity_event event;

	if (text_is(words->v[1], "r"))
		predict_run(model, words->v[2], now);
	else if (activity_parse(record, strlen(record), &event))
		predict_activity(model, &event, now);
	for (size_t i = 0, count = predict_all(model, now, all); i < count; i++)
		printf("%s=%u ", all[i].root, all[i].wanted);
	putchar('\n');
}

int main(void)
{
	struct predictor *model = predict_load(NULL);
	char line[256];

	while (fgets(line, sizeof(line), stdin)) {
		AUTO_STRV struct strv words = { 0 };

		strv_split(&words, line, strcspn(line, "\n"), ' ');
		if (words.n >= 3)
			feed(model, &words);
	}
	predict_free(model);
	return 0;
}
