/* inbox.h: how objects enter the user's repository. git leaves its temporary files behind when it is killed
 * or the disk is full, so it writes them in a scratch folder there, and only whole files move on. */
#pragma once

#include "repo/git.h"

/* Runs a git command that adds objects, such as index-pack. git->env must be NULL. */
int inbox_receive(const struct git *git, const char *common_dir, const char *const *args, struct err *e);
/* Removes what a process that was killed in inbox_receive() has left. */
void inbox_sweep(const char *common_dir);
