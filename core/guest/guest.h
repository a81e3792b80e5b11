/* guest.h: the parts of the guest's init. It is process 1 of a sandbox, static, and has one thread. */
#pragma once

#include <poll.h>

#include "base/fs.h"
#include "wire/mux.h"
#include "wire/protocol.h"

#define GUEST_PRIVATE "/run/wks"
#define GUEST_DISK GUEST_PRIVATE "/disk"

/* boot.c: from the initramfs to the image as root. Returns the stream to the host. */
int boot_machine(struct err *e);
int mount_at(const char *source, const char *path, const char *type, unsigned long flags, const char *options,
	     struct err *e);

/* identity.c: what must differ between the clones of one template. */
int identity_renew(const struct strv *request, struct err *e);

/* workspace.c */
int workspace_mount(const struct strv *request, struct err *e);
int workspace_seal(const struct strv *request, struct err *e);
void workspace_serve(struct mux *m, uint32_t channel);
/* Stops every process but the file service, so that the workspace holds still. */
void workspace_still(void);
void workspace_reaped(pid_t pid);

/* jobs.c: the commands that the host has started. */
enum { JOBS_MAX = 256 };
void job_start(struct mux *m, uint32_t channel, const struct strv *request);
void jobs_reaped(pid_t pid, int wait_status);
/* Reports those that have ended. Returns how soon it must be called again, as poll() wants it. */
int jobs_finish(struct mux *m);
/* Fills p with what to wait for, and returns how many. After the wait, jobs_serve() takes the same array. */
size_t jobs_waiting(struct pollfd p[JOBS_MAX]);
void jobs_serve(const struct pollfd *p, size_t count);

/* command.c: in a forked child, becomes the requested command. `terminal` is a pty's slave, or -1. */
void command_become(const struct strv *request, const int stdio[3], int terminal) __attribute__((noreturn));
