/* network.h: one run's way out and ways in: its policy, secrets, proxy and published ports. */
#pragma once

#include "agent/model.h"
#include "proxy/proxy.h"
#include "run/peer.h"
#include "sandbox/sandbox.h"
#include "wire/files.h"

struct network;
/* Checks the rules, reads the secrets and binds the ports, so that a mistake shows before a sandbox is spent.
 * peer and request must outlive it. */
struct network *network_new(struct peer *peer, const struct run_request *request, struct err *e);
/* For the work before a run: no secrets, no questions and no ports. With `open`, any public host is allowed.
 * Its events say that they happened `during` that. */
struct network *network_before_run(struct peer *peer, const struct run_request *request, const char *during,
				   bool open, struct err *e);
void network_free(struct network *n);

/* For mirror_options: takes the secrets out of an included .env file. */
void network_clean_dotenv(struct network *n, const char *path, struct buf *text);

/* Connects the sandbox, and adds the variables that its commands need. */
int network_attach(struct network *n, struct sandbox *sb, struct files *guest, struct strv *env,
		   struct err *e);
/* Cuts everything off, and records what was still open. Before the sandbox is freed. */
void network_detach(struct network *n);

/* Model traffic is recorded in any case. This sets the other hooks and the counts, before the sandbox is
 * attached; `record` is ignored. A later call adds the hooks that it has, each with its own ctx. */
void network_watch_models(struct network *n, const struct model_options *options);
void network_release_turn(struct network *n, unsigned turn); /* from any thread, until network_free() */

size_t network_block(struct network *n, bool blocked); /* returns how many connections it cut */
void network_waiting(struct network *n, struct strv *out); /* each as HOST:PORT */
/* Serves a "net" request (client/request.h), and adds its results to the answer. */
int network_obey(struct network *n, struct json_object *request, struct json_object *answer, struct err *e);
/* Frees one from network_before_run(), and tells what it denied. */
void network_finish(struct network *n);
/* Adds the lines that tell the user what was denied. */
void network_summary(struct network *n, struct strv *lines);
struct vault *network_vault(const struct network *n);
