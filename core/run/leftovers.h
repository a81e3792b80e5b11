/* leftovers.h: the sockets and claims of supervisors that were killed. */
#pragma once

/* Calls `found` with the path of each, which it may remove. */
void leftovers_each(void (*found)(void *ctx, const char *path), void *ctx);
void leftovers_sweep(void);
