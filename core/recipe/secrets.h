/* secrets.h: keeping the user's stored secrets out of what a recipe hands on. */
#pragma once

#include "base/buf.h"
#include "base/err.h"

/* Puts placeholders for the secrets in lines of NAME=value. With a NULL env, the process's own counts. */
int recipe_hide_secrets(const char *root, const struct strv *env, struct buf *text, struct err *e);
