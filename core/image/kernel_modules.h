/* kernel_modules.h: picks the modules that the guest loads out of a kernel package. */
#pragma once

#include "base/buf.h"

struct kernel_module {
	char *name; /* with _ for - */
	struct buf file; /* perhaps compressed */
	enum { MODULE_UNSEEN, MODULE_VISITING, MODULE_ADDED } state;
};

/* Starts as { 0 }. */
struct module_set {
	struct kernel_module *v;
	size_t n;
	struct strv builtin;
};

/* Returns where to put the content of the file at path, or NULL if that names no module. */
struct buf *modules_add(struct module_set *set, const char *path);
/* Takes the text of modules.builtin. */
void modules_add_builtin(struct module_set *set, const struct buf *list);
/* Appends to a cpio archive the module `name`, after all it depends on, unless built in or added before.
 * *count numbers the files. -ENOENT if the kernel lacks one of them. */
int modules_pack(struct module_set *set, const char *name, struct buf *cpio, unsigned *count, struct err *e);
bool modules_has(const struct module_set *set, const char *name);
void modules_free(struct module_set *set);

/* Adds the names under depends= in an ELF file's .modinfo. False if the file is no x86-64 module. */
bool module_depends(const void *elf, size_t len, struct strv *out);
