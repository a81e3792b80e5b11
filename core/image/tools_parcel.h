/* tools_parcel.h: what tools*.c share.
 *
 * A file of the host goes to the same path beneath TOOLS_HOST, so a program finds what lies around it as it
 * does at home. Paths here are the host's and have no symlink in them, unless said otherwise. */
#pragma once

#include "base/fs.h"
#include "base/text.h"
#include "image/tools.h"

#define TOOLS_HOST "/opt/wks/tools/host"

enum { TOOL_FILES_MAX = 200000, TOOL_DEPTH_MAX = 64, TOOL_SCRIPT_DEPTH_MAX = 4, TOOL_SCRIPT_MAX = 256 << 20 };
#define TOOL_BYTES_MAX (UINT64_C(4) << 30)

struct parcel {
	const struct tool_query *query;
	struct strv files;
	uint64_t bytes;
	struct strv programs; /* the files that must start, or the tool is of no use */
	struct strv folders; /* those walked so far */
	/* Pairs, of which the first is a path inside. */
	struct strv links;
	struct strv spares; /* links that are made only where the image has nothing */
	struct strv texts; /* files of our own making */
	struct strv scripts; /* pairs too: one of the files, and the first line of its copy */
};

struct shebang {
	char *interpreter; /* a path as written, or a name for env; NULL: this is no script */
	char *arguments;
};

/* tools_find.c */
/* The program that a name stands for, past any version manager's shim. Its last part may be a symlink. */
char *tool_find(const struct tool_query *q, const char *name, struct err *e);
bool tool_in_repo(const struct tool_query *q, const char *path);
struct shebang shebang_read(const char *path);
void shebang_free(struct shebang *s);
#define AUTO_SHEBANG __attribute__((cleanup(shebang_free)))
/* The folder of the npm package that holds path, or NULL. */
char *package_around(const char *path);
void digest_identity(struct digest *d, const char *path);

/* tools_parcel.c. What is missing on the host is left out without a word. */
int parcel_add_file(struct parcel *p, const char *path, struct err *e);
/* A file, folder or symlink at folder/name, without settings, and without the names in `skip` (or NULL). */
int parcel_add(struct parcel *p, const char *folder, const char *name, const char *const *skip,
	       struct err *e);
void parcel_link(struct parcel *p, const char *from, const char *to); /* among the copies */
void parcel_expose(struct parcel *p, const char *name, const char *path); /* the first of a name counts */
void parcel_free(struct parcel *p);

/* tools_kinds.c */
int parcel_add_tool(struct parcel *p, const char *name, struct err *e);

/* tools_send.c */
struct mapping {
	char *data; /* private, so it may be changed */
	size_t len;
	struct stat st;
};
int mapping_open(struct mapping *m, const char *path, struct err *e);
void mapping_close(struct mapping *m);
#define AUTO_MAPPING __attribute__((cleanup(mapping_close)))
/* These go between files_store_begin() at "/" and its end. `inside` is absolute. */
int send_mapping(struct files *guest, const char *inside, const struct mapping *m, struct err *e);
int send_text(struct files *guest, enum entry_kind kind, const char *inside, const char *text, size_t len,
	      struct err *e);
int send_parcel(const struct parcel *p, struct files *guest, const struct progress *progress, struct err *e);
/* Whether something is at a path inside: 1, 0 or a negative errno. */
int guest_has(struct files *guest, const char *path, struct err *e);
/* Makes a link if nothing is there. Its folder may lie behind symlinks. */
int send_spare(struct files *guest, const char *path, const char *target, struct err *e);

/* tools_loader.c */
struct loader;
/* Adds the libraries that the parcel's files need. The list is the caller's to free, even after a failure. */
int loaders_gather(struct parcel *p, struct loader **list, struct err *e);
/* Once the parcel is inside, sees to it that its programs start there. */
int loaders_install(const struct parcel *p, const struct loader *list, struct sandbox *sb,
		    struct files *guest, struct err *e);
void loaders_free(struct loader *list);
