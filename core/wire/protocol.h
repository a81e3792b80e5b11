/* protocol.h: what host and guest say to each other over the mux. The guest is the init inside this very
 * binary, and templates are keyed by the binary, so there is no version to agree on.
 *
 * Messages from the host, by their field `op`. Each is answered by one message, with `error` if it failed.
 *   wake        time (ns), entropy: a new epoch, and a fresh identity. With `kept`, the channels of a command
 *               that goes on; with `restored`, the disk holds a baseline. Only `runs` comes before it.
 *   runs        channel: fails unless the end of that command is still to be told
 *   clock       time (ns). This one is not answered.
 *   workspace   path, user: mounts the workspace; with `data`, that volume too
 *   folders     path...: makes those that are missing, for the workspace's user
 *   network     starts to answer DNS and to catch connections
 *   seal        ends all processes, and makes the workspace's content the lower layer for clones
 *   freeze      writes out the disk and holds the stream, for a template. With `live`, for a snapshot: the
 *               disk gets the file service's baseline, and in namespaces all processes stop.
 *   thaw        undoes that
 *
 * Channels that the host opens:
 *   files       the file service (files.h)
 *   probe       reports of processes and files (probe.h), for each later exec that is `traced`
 *   dial        port: a connection to a server on the guest's localhost
 *   exec        arg..., env..., cwd, user, and the channels `io` (stdin and stdout) and `err`.
 *               With `terminals`, a mask of the descriptors 0 to 2 that get a pty, also the channel `tty`,
 *               rows, cols and termios. With `merged`, stderr is stdout. With `last`, every other process is
 *               stopped when this one ends.
 *               The channel itself carries struct job_record; its end kills the command, unless that `stays`.
 *
 * The channel that the guest opens:
 *   connect     host, port: a program's connection, for the proxy */
#pragma once

#include <stdint.h>

#define GUEST_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* The default image's user. */
#define GUEST_USER "dev"
#define GUEST_HOME "/home/" GUEST_USER
enum { GUEST_UID = 1000, GUEST_GID = 1000 };

enum { JOB_CHANNEL_COUNT = 4 }; /* the command's own, then io, err and tty */

enum job_op {
	JOB_SIGNAL, /* to the guest: a, for the command's process group; SIGKILL is for its descendants too */
	JOB_RESIZE, /* to the guest: a rows, b columns */
	JOB_EXIT, /* to the host: a is the status as a shell reports it, b holds enum job_strain */
};

enum job_strain {
	STRAIN_MEMORY = 1, /* the kernel killed a process for lack of memory */
	STRAIN_DISK = 2, /* the disk was full at some point */
};

struct job_record {
	uint32_t op, a, b;
};
