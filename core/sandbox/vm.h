/* vm.h: the backend that runs the guest in QEMU's microvm, and its parts.
 *
 * A sandbox that boots writes straight into the files that become its template:
 *   ram       the guest's memory, sparse
 *   disk      ext4, raw and sparse
 *   overlay   an empty qcow2 of the same size
 *   state     the devices' state, once frozen
 *   stub      the kernel's first sectors, which are all that a clone's QEMU needs of it
 * A clone maps `ram` privately and writes to a copy of `overlay`, so it costs only the pages it changes.
 * A snapshot has its `overlay`, perhaps all its `memory`, and links to its disk, image, kernel and modules.
 */
#pragma once

#include "sandbox/jail.h"
#include "sandbox/sandbox.h"

#define QEMU "qemu-system-x86_64"

extern const struct backend backend_vm;
extern const struct tier tier_kvm, tier_emulated;

/* vm_files.c. `dir` is the sandbox's store. */
int vm_import(const char *tar, const char *dest, struct err *e);
int vm_make_ram(const struct sandbox_spec *spec, const char *dir, struct err *e);
int vm_make_files(const struct sandbox_spec *spec, const char *dir, struct err *e);
int vm_make_stub(const char *kernel, const char *dir, struct err *e); /* none unless it is a bzImage */
int vm_make_initrd(const char *modules, const char *dest, struct err *e);

/* vm_command.c: QEMU's command line. Each file is named by its descriptor inside the jail. */
struct vm_devices {
	int monitor, watch, stream, console;
	int kernel, initrd; /* a clone has no initrd: 0 */
	int image, disk, overlay; /* a future template has no overlay: 0 */
};
void vm_command(const struct sandbox_spec *spec, const struct vm_devices *devices, struct strv *argv);

/* vm_watch.c: ends a QEMU that has halted its guest for good, and says why on the console. It takes both
 * descriptors, also if it fails. */
struct vm_watch *vm_watch_start(int monitor, int console, struct err *e);
void vm_watch_end(struct vm_watch *w);

/* vm_host.c */
void vm_fingerprint(struct digest *d, bool accelerated);
/* Its part that comes from /proc/cpuinfo's text. */
void cpu_fingerprint(struct digest *d, const char *cpuinfo, bool accelerated);
/* Whether /proc/cpuinfo's text reports hardware virtualisation. */
bool cpu_can_virtualise(const char *cpuinfo);
