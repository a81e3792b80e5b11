/* relay.h: ties the user's stdin, stdout, stderr and terminal to a command in a sandbox. The descriptors are
 * shared with other programs, so they stay blocking, and each direction has a thread. */
#pragma once

#include "client/request.h"

struct stdio_shape stdio_shape_now(void);
void stdio_read_size(struct stdio_shape *shape);

struct relay;
/* `streams` are the sockets of enum job_stream, which it takes over. Puts the terminal in raw mode if the
 * shape says so. */
struct relay *relay_start(const struct stdio_shape *shape, unsigned its_terminals, bool detachable,
			  int *streams, size_t count);
/* A detachable command takes a closed stream for a client that has left, so the caller is told of these
 * instead. */
enum relay_event { RELAY_DETACH_KEY, RELAY_READER_LEFT };
int relay_event_fd(const struct relay *r);
enum relay_event relay_event(struct relay *r);
/* Readable once all output has been passed on. */
int relay_done_fd(const struct relay *r);
/* Notifies the user as soon as that splits nothing of the command's output. r may be NULL. */
void relay_notify(struct relay *r, const char *text);
/* Gives the terminal back for a moment, and takes it again. */
void relay_suspend(struct relay *r);
void relay_resume(struct relay *r);
/* Gives the terminal back for good, with whatever a killed full-screen program left switched on undone.
 * Fails if output could not be written for another reason than a reader that left. r may be NULL. Threads
 * that are still blocked end with the process. */
int relay_finish(struct relay *r, struct err *e);
