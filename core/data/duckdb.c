#include "data/engine.h"

/* UNWRITTEN */
const struct engine engine_duckdb = { .name = "duckdb" };
