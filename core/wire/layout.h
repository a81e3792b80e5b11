/* layout.h: what the guest's init expects of its root, whoever sets that up: the init itself in a VM, or the
 * host for a sandbox in namespaces. */
#pragma once

#include "base/mem.h"

/* Of the process limit, what commands leave to the init, which needs processes to save their changes. */
enum { GUEST_SPARE_PROCESSES = 64 };

/* Where on 127.0.0.1 outgoing connections are sent. It is unassigned, so it clashes with no server. */
enum { GUEST_CATCH_PORT = 4 };

#define GUEST_HOST_NAME "wks"
#define GUEST_PRIVATE "/run/wks"
#define GUEST_INIT GUEST_PRIVATE "/init"
#define GUEST_BOOT_ID GUEST_PRIVATE "/boot_id"
#define GUEST_DISK GUEST_PRIVATE "/disk"
#define GUEST_UPPER GUEST_DISK "/ws/upper"
/* For databases, which rewrite large files in place: it is on no overlay file system. */
#define GUEST_DATA "/var/lib/wks"

/* Where the host adds authorities. */
#define ANCHOR_CERTS_DIR "etc/ssl/certs"
#define ANCHOR_BUNDLE ANCHOR_CERTS_DIR "/ca-certificates.crt"
#define ANCHOR_JAVA_STORE ANCHOR_CERTS_DIR "/java/cacerts"
/* update-ca-certificates takes in each .crt file here. */
#define ANCHOR_LOCAL_DIR "usr/local/share/ca-certificates/wks"
/* Only what wks added, for node, which would be slow to start if it read the whole bundle. */
#define ANCHOR_ADDED ANCHOR_LOCAL_DIR "/added.pem"

/* For builders: a folder that is no part of the image, and the init as a command (guest/export.c). */
#define GUEST_BUILD "/.wks-build"
#define GUEST_SELF "/proc/self/exe"
#define GUEST_BEFORE_ANCHORS "--before-anchors"
#define GUEST_AFTER_ANCHORS "--after-anchors"
#define GUEST_EXPORT "--export"

/* An init that is given this argument shares the host's kernel, and finds its stream open. */
#define GUEST_SHARED_KERNEL "--shared-kernel"
enum { GUEST_STREAM_FD = 3 };

/* Makes the mount point too. */
int mount_at(const char *source, const char *path, const char *type, unsigned long flags, const char *options,
	     struct err *e);
/* Adds the rest to a root that has /proc, /dev and /run. */
int layout_finish(bool has_tty_group, struct err *e);
