#include "recipe/secrets.h"

#include <unistd.h>

#include "proxy/vault.h"

int recipe_hide_secrets(const char *root, const struct strv *env, struct buf *text, struct err *e)
{
	AUTO_STRV struct strv own = { 0 };
	struct vault *vault;

	strv_add_all(&own, (const char *const *)environ);
	vault = vault_new(&(struct strv){ 0 }, env ?: &own, root, e);
	if (!vault)
		return e->code;
	vault_clean_dotenv(vault, "", text, NULL);
	vault_free(vault);
	return 0;
}
