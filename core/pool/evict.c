#include "pool/evict.h"

#include "base/fs.h"
#include "base/text.h"

#define MB (UINT64_C(1) << 20)

enum {
	DEFAULT_SIZE = 4,
	DEFAULT_IDLE_MS = 60 * 60 * 1000,
	STALL_PERCENT = 20, /* of the last ten seconds */
	CEILING_MS = 30000,
};

static uint64_t number_after(const struct buf *text, const char *label)
{
	const char *at = strstr(buf_str(text), label);

	return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

static void read_under(const char *dir, const char *name, struct buf *out)
{
	AUTO_FREE char *path = xformat("%s/%s", dir, name);
	struct err ignored;

	file_read(AT_FDCWD, path, 1 << 16, out, &ignored);
}

struct machine_memory machine_memory_read(const char *proc)
{
	AUTO_BUF struct buf info = { 0 }, pressure = { 0 };

	read_under(proc, "meminfo", &info);
	read_under(proc, "pressure/memory", &pressure);
	return (struct machine_memory){ .total = number_after(&info, "MemTotal:") * 1024,
					.available = number_after(&info, "MemAvailable:") * 1024,
					.stalling = number_after(&pressure, "some avg10=") >= STALL_PERCENT };
}

struct pool_limits pool_limits_of(const struct settings *s, const struct machine_memory *machine)
{
	const uint64_t share = machine->total ? min_size(machine->total / 8, 4096 * MB) : 512 * MB;

	return (struct pool_limits){ .size = s->pool.size.set ? s->pool.size.value : DEFAULT_SIZE,
				     .memory = s->pool.memory ? s->pool.memory : share,
				     .idle = s->pool.idle ? (int64_t)s->pool.idle : DEFAULT_IDLE_MS };
}

uint64_t pool_budget(const struct pool_limits *limits, const struct machine_memory *machine, uint64_t held,
		     int64_t now, struct pool_ceiling *ceiling)
{
	const uint64_t reserve = min_size(machine->total / 10, 1024 * MB),
		       within_reach = held + machine->available;
	uint64_t budget = limits->memory;

	if (machine->total)
		budget = min_size(budget, within_reach - min_size(within_reach, reserve));
	if (machine->stalling)
		budget = min_size(budget, held / 2);
	if (now < ceiling->until && ceiling->until - now <= CEILING_MS)
		budget = min_size(budget, ceiling->bytes);
	if (machine->stalling || machine->available < reserve)
		*ceiling = (struct pool_ceiling){ .bytes = budget, .until = now + CEILING_MS };
	return budget;
}

static int by_rank(const void *a, const void *b)
{
	const struct pool_share *x = *(struct pool_share *const *)a, *y = *(struct pool_share *const *)b;

	if (x->rank != y->rank)
		return x->rank < y->rank ? 1 : -1;
	return x->used != y->used ? (x->used < y->used) - (x->used > y->used) : (x > y) - (x < y);
}

static unsigned granted_to(const struct pool_share *shares, size_t count, const char *repo)
{
	unsigned sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += text_is(shares[i].repo, repo) ? shares[i].granted : 0;
	return sum;
}

void pool_divide(struct pool_share *shares, size_t count, const struct pool_limits *limits, uint64_t budget,
		 int64_t now)
{
	AUTO_FREE struct pool_share **order = xresize(NULL, count + 1, sizeof(struct pool_share *));

	for (size_t i = 0; i < count; i++) {
		shares[i].granted = 0;
		shares[i].cut = now - shares[i].used >= limits->idle ? CUT_IDLE : CUT_NONE;
		order[i] = &shares[i];
	}
	qsort(order, count, sizeof(struct pool_share *), by_rank);
	for (bool gave = true; gave;) {
		gave = false;
		for (size_t i = 0; i < count; i++) {
			struct pool_share *s = order[i];

			if (s->cut != CUT_NONE || s->granted == s->wanted)
				continue;
			if (granted_to(shares, count, s->repo) >= limits->size) {
				s->cut = CUT_SIZE;
			} else if (!budget || s->cost > budget) {
				s->cut = CUT_MEMORY;
			} else {
				budget -= s->cost;
				s->granted++;
				gave = true;
			}
		}
	}
}
