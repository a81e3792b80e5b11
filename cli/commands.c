/* commands.c: the table of commands. X(name) stands for cmd_name, which is defined beside its code. */
#include "cli/cli.h"

/* clang-format off */
#define COMMANDS(X) \
	/* Running */ \
	X(run) \
	X(shell) \
	X(exec) \
	X(attach) \
	X(cp) \
	X(sync) \
	X(pause) \
	X(resume) \
	X(continue) \
	X(stop) \
	X(rm) \
	X(checkpoint) \
	X(rollback) \
	X(fork) \
	X(mcp) \
	X(mcp_install) \
	\
	/* A run's changes */ \
	X(diff) \
	X(apply) \
	X(db_diff) \
	X(db_import) \
	X(db_shell) \
	\
	/* The record */ \
	X(ls) \
	X(show) \
	X(trace) \
	X(why) \
	X(replay) \
	X(artifacts) \
	\
	/* Network and secrets */ \
	X(net_log) \
	X(net_allow) \
	X(net_deny) \
	X(net_block) \
	X(net_waiting) \
	X(net_check) \
	X(secret_add) \
	X(secret_ls) \
	X(secret_revoke) \
	\
	/* Set-up and upkeep */ \
	X(recipe_show) \
	X(recipe_build) \
	X(init) \
	X(hook) \
	X(hook_git) \
	X(pool) \
	X(pool_status) \
	X(pool_warm) \
	X(pool_drain) \
	X(daemon_stop) \
	X(trust) \
	X(completion) \
	X(schema) \
	X(doctor) \
	X(tour) \
	X(gc) \
	\
	/* For wks's own use */ \
	X(supervise) \
	X(serve) \
	X(complete) \
	\
	X(help)
/* clang-format on */

#define DECLARE(name) extern const struct command cmd_##name;
#define ENTRY(name) &cmd_##name,

COMMANDS(DECLARE)

const struct command *const commands[] = { COMMANDS(ENTRY) NULL };
