/* guest.h: the parts of the guest's init. It is process 1 of a sandbox, and static. */
#pragma once

#include <poll.h>
#include <pwd.h>

#include "base/fs.h"
#include "wire/layout.h"
#include "wire/mux.h"
#include "wire/protocol.h"

/* Whether this is a machine of its own, rather than namespaces on the host's kernel. */
extern bool guest_has_kernel;

/* boot.c: both return the stream to the host. */
int boot_machine(struct err *e); /* from the initramfs to the image as root */
int boot_in_namespaces(void);

/* lift.c: makes renaming a folder work on an unprivileged overlay, for this thread and its descendants. */
void lift_start(void);
/* For another filter: installs it on this thread and returns its listener; and what a call that waits needs.
 */
struct sock_filter;
struct seccomp_notif;
int lift_listen(struct sock_filter *filter, unsigned short count);
extern _Atomic bool lift_calls_restart; /* no signal fails a call that waits for a listener */
void lift_prepare(const struct seccomp_notif *call);

/* strain.c */
uint64_t strain_oom_kills(void);
bool strain_disk_full(void);
void strain_relieve(void); /* a few times a second, while commands run */

/* network.c, and redirect.c under it */
enum { NETWORK_FDS = 2 };
int network_start(const struct strv *request, struct err *e);
void network_waiting(struct pollfd p[NETWORK_FDS]);
void network_serve(struct mux *m, const struct pollfd p[NETWORK_FDS]);
void network_dial(struct mux *m, uint32_t channel, const struct strv *request);
int redirect_install(uint16_t port, struct err *e);

/* identity.c: what must differ between the clones of one template. */
int identity_set_clock(const struct strv *request, struct err *e);
int identity_renew(const struct strv *request, struct err *e);

/* workspace.c */
int workspace_mount(const struct strv *request, struct err *e);
const char *workspace_path(void); /* NULL if there is none */
int workspace_folders(const struct strv *request, struct err *e);
int workspace_seal(const struct strv *request, struct err *e);
/* Puts the file service's baseline on the disk for a snapshot, and takes it off again. */
int workspace_pack(struct err *e);
int workspace_unpack(bool restored, struct err *e);
void workspace_serve(struct mux *m, uint32_t channel);
/* Stops every process but the file service, so that the workspace holds still. */
void workspace_still(void);
void workspace_reaped(pid_t pid);

/* export.c: the init as a command in a builder, with one of layout.h's arguments. Returns its status. */
int export_main(const char *argument);
/* export_anchors.c: takes the authorities that the host added out of the stores again. */
int anchors_remember(const char *moment, struct err *e);
int anchors_withdraw(struct err *e);

/* mcp.c: the init as a command, with one of wire/mcp.h's arguments. Returns its status. */
int mcp_main(int argc, char **argv);

/* still.c: stops every other process, and lets them go on, without a shell noticing it of its children. */
void still_begin(void);
void still_end(void);

/* family.c: kills a session and what descends from it. A daemon, which has left both, is spared. */
void family_kill(pid_t leader);

/* jobs.c: the commands that the host has started. */
enum { JOBS_MAX = 256 };
void job_start(struct mux *m, uint32_t channel, const struct strv *request);
bool job_runs(uint32_t channel);
/* In a new epoch, the channels of all commands but this one mean nothing any more. */
void jobs_keep_only(uint32_t channel);
void jobs_reaped(pid_t pid, int wait_status);
/* Reports those that have ended. Returns how soon it must be called again, as poll() wants it. */
int jobs_finish(struct mux *m);
/* Fills p with what to wait for, and returns how many. After the wait, jobs_serve() takes the same array. */
size_t jobs_waiting(struct pollfd p[JOBS_MAX]);
void jobs_serve(const struct pollfd *p, size_t count);

/* users.c: `who` is a name or an id, perhaps with ":group". NULL if the image has no such user. */
const struct passwd *user_find(const char *who);
enum { GROUPS_MAX = 64 };
size_t user_groups(const struct passwd *user, gid_t groups[GROUPS_MAX]);

/* command.c: in a forked child, becomes the requested command. `terminal` is a pty's slave, or -1. */
void command_become(const struct strv *request, const int stdio[3], int terminal) __attribute__((noreturn));
