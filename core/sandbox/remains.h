/* remains.h: the folder of a sandbox that went down with work in it.
 *
 * Nothing is copied while the sandbox lives. Its folder names an heir (scratch.h), and has the file `pins`
 * with four lines: the id and the path of its template, its image, and its kernel. Any may be empty. */
#pragma once

#include "sandbox/sandbox.h"

#define REMAINS_PINS "pins"
#define REMAINS_DROPPED "dropped" /* in the store: paths of the workspace, each followed by a NUL */
#define TEMPLATE_ID \
	"id" /* a file in a template, which tells it from one that is built again in its place \
	      */

/* Notes what the sandbox lies on. `template` is the folder that it was cloned from, or NULL. */
int remains_prepare(const struct sandbox *sb, const char *template, struct err *e);
/* Whether the folder is a template that remains need, or would if their sandbox went down now. */
bool remains_pin(const char *folder);
/* A new sandbox with the files of those in dir, which stay as they are. No process of the old one starts. */
struct sandbox *remains_boot(const struct sandbox_spec *spec, const char *dir, struct err *e);
/* The files of the workspace that were removed from a store to free room, largest first. */
void remains_dropped(const char *store, struct strv *paths);

/* For a backend's salvage(): makes `name` in dir stand for `target`, unless dir has its own. */
int remains_link(int dir, const char *name, const char *target, struct err *e);
