/* sandbox.h: a running guest, whatever holds it. Callers ask a tier what it can do, never which it is. */
#pragma once

#include "config/digest.h"
#include "config/settings.h"
#include "sandbox/link.h"
#include "sandbox/scratch.h"

struct sandbox;
struct sandbox_spec;

struct backend {
	bool needs_kernel; /* its sandbox is a whole machine, with a size whether or not one was asked for */
	/* Why its sandboxes have no root here, with the fix; or NULL. May be NULL itself. */
	const char *(*lacks_root)(void);
	/* Its own form of an image: made from a tar at a path that does not exist yet, and named by a suffix.
	 */
	char *(*image_suffix)(void);
	int (*import)(const char *tar, const char *dest, struct err *e);
	/* Adds what a template depends on in this host. */
	void (*fingerprint)(struct digest *d, bool accelerated);
	/* Boots, or clones a template if one is given. Returns the stream to the guest. */
	int (*start)(struct sandbox *sb, const char *template, struct err *e);
	/* Ends the guest, whose stream is at rest, and leaves a template in the sandbox's folder "store". */
	int (*freeze)(struct sandbox *sb, struct err *e);
	/* Fills a snapshot's folder, with the stream at rest. The sandbox is idle afterwards. */
	int (*save)(struct sandbox *sb, const char *dir, bool memory, struct err *e);
	/* Like start(), from such a folder, and with its memory or without. */
	int (*load)(struct sandbox *sb, const char *dir, bool memory, struct err *e);
	/* Makes load() take the folder of a sandbox that went down (remains.h). template may be NULL. */
	int (*salvage)(int dir, const char *template, const struct sandbox_spec *spec, struct err *e);
	int (*idle)(struct sandbox *sb, bool idle, struct err *e); /* NULL: waiting costs nothing */
	pid_t (*process)(const struct sandbox *sb); /* the ancestor of all its processes on the host */
	bool (*ran_out_of_memory)(const struct sandbox *sb); /* NULL: the guest tells */
	/* Whether the host has ended it, with the cause in e; may be NULL. */
	bool (*was_ended)(const struct sandbox *sb, struct err *e);
	int (*console)(
		const struct sandbox *sb); /* a non-blocking descriptor with the guest's last words, or -1 */
	void (*stop)(struct sandbox *sb); /* safe after a start that failed halfway */
};

struct tier {
	const char *name, *summary;
	const struct backend *backend;
	bool accelerated;
	int boot_ms; /* how long its guest may take to answer */
	int (*probe)(struct err *e); /* on failure, says what this host lacks and how to fix that */
};

/* Best first; NULL ends the list. */
extern const struct tier *const tiers[];
/* The best tier that works here and that the setting permits. */
const struct tier *tier_choose(enum isolation isolation, struct err *e);

/* Why commands cannot be root in this tier's sandboxes, with the fix; NULL if they can. */
const char *tier_lacks_root(const struct tier *tier);

enum limit { LIMIT_CPUS = 1, LIMIT_MEMORY = 2, LIMIT_DISK = 4 };

struct sandbox_spec {
	const struct tier *tier;
	const char *image; /* the backend's form of it */
	const char *kernel, *modules; /* if the backend needs them */
	const char *workspace; /* its path inside, or NULL for none */
	const char *user; /* who owns that; NULL: root */
	bool data; /* it has the volume GUEST_DATA */
	unsigned cpus;
	uint64_t memory, disk;
	unsigned asked; /* enum limit: those of the three that are not just defaults */
};

struct sandbox {
	struct sandbox_spec spec; /* its strings are the caller's */
	struct scratch dir;
	int template; /* a shared lock on its folder, or -1 */
	int image; /* the same on its image, which `wks gc` then leaves */
	struct link *link;
	bool booted; /* it has no process from a template or a snapshot */
	bool sealed;
	struct strv warnings; /* what it cannot do of what was asked */
	struct strv paths; /* those of spec's strings that a snapshot has replaced */
	void *own; /* the backend's */
};

/* Boots a sandbox, or clones the template in a folder, and returns once the guest has a fresh identity.
 * It dies with the calling thread. */
struct sandbox *sandbox_start(const struct sandbox_spec *spec, const char *template, struct err *e);
/* Ends all processes, and makes the workspace as it is what clones start from. A machine's template keeps the
 * processes that start afterwards. */
int sandbox_seal(struct sandbox *sb, struct err *e);
/* Puts what the guest has written where it outlasts the guest. */
int sandbox_sync(struct sandbox *sb, struct err *e);
/* Ends the guest and leaves a template in the folder `sandbox_store()`, for the caller to move. */
int sandbox_freeze(struct sandbox *sb, struct err *e);
char *sandbox_store(const struct sandbox *sb) NEVER_NULL;

enum snapshot_how {
	SNAPSHOT_MEMORY = 1, /* its processes too, if the tier can */
	SNAPSHOT_LAST = 2, /* after a success it stays stopped, and is only freed */
};
/* Saves the sandbox as it is at one moment into the folder dir, which it makes and which may then be renamed.
 * It goes on afterwards with its channels whole, also after a failure. The snapshot survives a reboot, an
 * upgrade, and the removal of its template. */
int sandbox_snapshot(struct sandbox *sb, const char *dir, unsigned how, struct err *e);

/* A command that was running at the snapshot. The caller sets job.channels and taps. If the command comes
 * back, it does so as a detachable job with open sockets; otherwise job.control stays -1, and no tap is
 * called. */
struct rejoin {
	struct job job;
	struct mux_tap taps[JOB_STREAMS];
};
/* A new sandbox from a snapshot, which it does not need afterwards, with a fresh identity and time. It has
 * its memory back if that was saved and is still of use, and otherwise its files. Commands other than
 * `rejoin` (or NULL) end. */
struct sandbox *sandbox_restore(const struct sandbox_spec *spec, const char *dir, struct rejoin *rejoin,
				struct err *e);

/* While idle it uses no processor time, and answers nothing. Afterwards its clock is right, also if the host
 * slept. */
int sandbox_idle(struct sandbox *sb, bool idle, struct err *e);
/* A descriptor that is readable once the host has slept or its clock has been set, or -1. */
int sandbox_watch_clock(void);
/* Empties that descriptor, and gives a guest that has a clock of its own the host's time. */
void sandbox_follow_clock(struct sandbox *sb, int watch);
struct sandbox_cost {
	uint64_t memory, disk; /* bytes beyond its template: PSS, the supervisor's included, and blocks */
};
struct sandbox_cost sandbox_cost(const struct sandbox *sb);
uint64_t tree_blocks(int dir, const char *name); /* in bytes, of what can be read */
uint64_t tree_measure(const char *path); /* the same, also of what only a sandbox's users can read */
struct sandbox_load {
	uint64_t memory; /* as in its cost */
	uint64_t cpu_ms; /* so far, the supervisor's included */
};
struct sandbox_load sandbox_load(const struct sandbox *sb);

/* Adds what only the host can know to the enum job_strain of a command that failed. */
unsigned sandbox_strain(const struct sandbox *sb, unsigned strain);
/* After a failure: if the guest is the cause, e says that instead. Returns e's code. */
int sandbox_blame(struct sandbox *sb, struct err *e);
void sandbox_free(struct sandbox *sb); /* ends it and removes its files */

static inline void sandbox_drop(struct sandbox **sb)
{
	sandbox_free(*sb);
}
#define AUTO_SANDBOX __attribute__((cleanup(sandbox_drop)))
