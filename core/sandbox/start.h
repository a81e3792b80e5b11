/* start.h: the steps that starting and restoring a sandbox share. */
#pragma once

#include "sandbox/sandbox.h"

enum { FREEZE_MS = 10 * 60 * 1000 };

/* One with its folders, and no guest yet. */
struct sandbox *sandbox_new(const struct sandbox_spec *spec, const char *template, struct err *e);
/* Begins an epoch, in which the job `kept`, or none, goes on. */
int sandbox_wake(struct sandbox *sb, bool restored, const struct job *kept, struct err *e);
/* The same and the rest, for a guest that starts anew. */
int sandbox_boot(struct sandbox *sb, bool restored, struct err *e);
/* Adds the guest's last words to e. */
void sandbox_explain(struct sandbox *sb, struct err *e);
void sandbox_hold_image(struct sandbox *sb); /* after a change of spec.image */
