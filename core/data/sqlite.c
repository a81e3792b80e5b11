#include "data/engine.h"

/* UNWRITTEN */
const struct engine engine_sqlite = { .name = "sqlite" };
