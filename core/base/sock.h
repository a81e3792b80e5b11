/* sock.h: Unix stream sockets that carry descriptors. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum { SOCK_FDS_MAX = 8 };

/* Sends all of data, with the descriptors on its first byte. */
int sock_send(int sock, const void *data, size_t len, const int *fds, size_t count);
/* One read. Descriptors that came with it are added to fds[*count], up to SOCK_FDS_MAX in all. */
ssize_t sock_receive(int sock, void *data, size_t len, int fds[SOCK_FDS_MAX], size_t *count);
/* A connected pair; both are -1 after a failure. */
int sock_pair(int *ours, int *theirs);

/* These take a path of any length, and return a descriptor or a negative errno. */
int sock_listen(const char *path); /* non-blocking, in place of any earlier socket */
int sock_connect(const char *path); /* -EAGAIN rather than waiting for a listener that is stuck */
int sock_accept(int listener); /* refuses other users */
