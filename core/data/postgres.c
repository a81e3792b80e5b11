#include "data/engine.h"

/* UNWRITTEN */
const struct engine engine_postgres = { .name = "postgres" };
