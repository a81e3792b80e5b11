/* engine.h: a kind of database. To add one, fill in a struct engine, list it in service.c, and give its
 * settings a row in config/services.c.
 *
 * A service's files lie on the sandbox's data volume, under GUEST_DATA/<service>: `branch`, which the run
 * uses, and `reference`, which stays as the template left it. A process that stands in that volume goes on
 * when the command's end stops all others. */
#pragma once

#include "base/progress.h"
#include "data/changes.h"
#include "sandbox/sandbox.h"
#include "wire/files.h"
#include "wire/layout.h"

struct service {
	const struct engine *engine;
	char *name; /* plain: letters, digits, - and _ */
	struct json_object *options; /* as config/services.c has checked them; never NULL */
	struct strv imports; /* pairs: a database's name ("" for the first), then the host's file that
				replaces its seed */
	void *own; /* the engine's, for as long as one sandbox lives */
};

struct data_site {
	struct sandbox *sandbox;
	struct files *files; /* NULL in diff(), which may run on a thread of its own */
	const char *root, *workspace; /* the repo, outside and inside */
	const char *user; /* who runs the commands */
	const struct strv *env; /* their variables */
	const struct progress *progress;
};

struct engine {
	const char *name;
	const char *const *apt, *const *apk, *const *dnf; /* its packages; each may be NULL */
	/* Sets those that announce it. DATABASE_URL goes to the first service that sets it. */
	void (*variables)(const struct service *s, const char *workspace, struct strv *env);
	/* Adds its files in the workspace, as paths from the top. Unless git tracks them they are no part of
	 * a run's changes to the code, and the host's are not sent. May be NULL. */
	void (*own_files)(const struct service *s, struct strv *paths);
	/* Adds patterns for further files of the repo that its data follows. May be NULL. */
	void (*inputs)(const struct service *s, struct strv *globs);

	/* In a new template: makes it, loads its seed or import, and leaves it ready. A failure has the
	 * server's own words. */
	int (*create)(const struct data_site *d, struct service *s, struct err *e);
	/* Between the set-up and the migration command: what create() lacked a program for. May be NULL. */
	int (*catch_up)(const struct data_site *d, struct service *s, struct err *e);
	/* After the set-up and the migration command: stops it cleanly, and keeps its state as the reference.
	 */
	int (*settle)(const struct data_site *d, struct service *s, struct err *e);
	/* Returns once it is ready: in a sealed template, in a clone, or after a restore with no processes,
	 * where the branch is as a crash left it. May be NULL. */
	int (*start)(const struct data_site *d, struct service *s, struct err *e);
	/* While a clone waits in the pool: whatever makes the first query and diff() quick. May be NULL. */
	void (*warm)(const struct data_site *d, struct service *s);
	/* Before a snapshot that holds no processes: gets what is in memory onto the disk. May be NULL. */
	int (*flush)(const struct data_site *d, struct service *s, struct err *e);
	/* Reports the net change from the reference. While the run is `live` it must disturb nothing;
	 * afterwards its clients are stopped, and may hold locks. It ends in bounded time and memory,
	 * whatever the guest does. */
	int (*diff)(const struct data_site *d, struct service *s, bool live, struct changes *out,
		    struct err *e);
	/* The native client's command line. database may be NULL. */
	int (*shell)(const struct service *s, const char *workspace, const char *database, struct strv *argv,
		     struct err *e);
	void (*release)(struct service *s); /* frees `own`. May be NULL */
};

extern const struct engine engine_postgres, engine_redis, engine_sqlite, engine_duckdb;
