#include "data/engine.h"

/* UNWRITTEN */
const struct engine engine_redis = { .name = "redis" };
