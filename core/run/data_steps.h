/* data_steps.h: each stage in the life of the database services (data/engine.h), for all of them. */
#pragma once

#include "run/steps.h"

int data_create(const struct stepper *s, struct err *e);
int data_migrate(const struct stepper *s, struct err *e);
int data_settle(const struct stepper *s, struct err *e);
int data_start(const struct stepper *s, struct err *e);
int data_flush(const struct stepper *s, struct err *e);
void data_warm(const struct stepper *s);
