/* events.h: what the programs in the guest's kernel and the init share. */
#pragma once

#include "wire/probe.h"

enum { BPF_RING_BYTES = 2 << 20 };

/* An item of the ring. The body of its probe_record follows. */
struct bpf_event {
	uint64_t when; /* CLOCK_MONOTONIC */
	uint32_t pid, number;
	uint8_t type, flags;
	uint8_t in_workspace; /* the paths start at the top of the workspace */
};

/* A process that is traced, by its id. Its children start with a copy. */
struct bpf_process {
	uint64_t since; /* tells apart the programs that had the same id */
	uint32_t owner; /* itself or the nearest ancestor, whose exec was reported */
	uint32_t parent; /* the same for the owner's parent */
	uint32_t flags; /* of probe_record */
};

/* The programs' only global variable. */
struct bpf_shared {
	uint64_t lost;
	uint32_t round; /* in a new one, a file that is written again is reported again */
	uint32_t reporting;
	uint32_t own_mounts; /* the inode of the init's mount namespace */
	uint32_t workspace; /* its device, as the kernel numbers it */
};
