/* tap.h: gives the observer a copy of an exchange. Each function does nothing for one that has no tap. */
#pragma once

#include "proxy/conn.h"

bool tap_answers(const struct engine *engine);
/* Whether TLS to this host is ended for the observer's sake. */
bool tap_reads_host(struct conn *c);

void tap_open(struct conn *c); /* once the request's head is judged */
void tap_close(struct conn *c);
/* Whether the request has to wait for the rest of its body. */
bool tap_gathers(const struct conn *c);
/* May set a fault or, at the end of the body, answer the request. */
void tap_request(struct conn *c, const char *data, size_t len);
bool tap_holds(const struct conn *c);
/* Takes from an Accept-Encoding the codings that could not be read. */
void tap_narrow_codings(const struct conn *c, struct buf *value);

void tap_response(struct conn *c); /* once its head has gone to the client */
void tap_content(struct conn *c, const char *data, size_t len);
void tap_tick(struct conn *c);
