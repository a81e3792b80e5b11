#include "base/dl.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

static int load(void **handle, const char *package, const char *const *files, const struct dl_symbol *symbols,
		struct err *e)
{
	void *library = NULL;

	for (; !library && *files; files++)
		library = dlopen(*files, RTLD_LAZY | RTLD_LOCAL);
	if (!library)
		return err_msg(e, -ENOENT, "%s; install %s", dlerror(), package);
	for (; symbols->name; symbols++) {
		void *address = dlsym(library, symbols->name);

		if (!address)
			return err_msg(e, -ENOSYS, "%s lacks %s; install a newer one", package,
				       symbols->name);
		memcpy(symbols->slot, &address, sizeof(address));
	}
	*handle = library;
	return 0;
}

int dl_load(void **handle, const char *package, const char *const *files, const struct dl_symbol *symbols,
	    struct err *e)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	int r;

	pthread_mutex_lock(&lock);
	r = *handle ? 0 : load(handle, package, files, symbols, e);
	pthread_mutex_unlock(&lock);
	return r;
}
