/* probe.h: what the guest reports of processes and files, on the channel `probe`, from when the host opens
 * it. Only what the user's commands do, and containers, is reported: not the init's own work, nor wks's
 * tasks, nor database services.
 *
 * Each record is a struct probe_record and `len` bytes. The host may send one byte; the guest then sends all
 * that has happened so far, and a PROBE_FLUSHED. */
#pragma once

#include <stdint.h>

enum probe_type {
	PROBE_EXEC, /* the arguments, each ended by a NUL; `number` is the nearest ancestor that was reported
		     */
	PROBE_EXIT, /* `number` is the status as a shell reports it, or PROBE_STATUS_UNKNOWN */
	PROBE_WRITE, /* an absolute path */
	PROBE_DELETE,
	PROBE_RENAME, /* two paths, with a NUL between them */
	PROBE_LOST, /* `number` counts the records that there was no room for */
	PROBE_FLUSHED,
	PROBE_TYPE_COUNT,
};

enum { PROBE_IN_CONTAINER = 1, PROBE_CUT_SHORT = 2 };
enum { PROBE_BODY_MAX = 16384, PROBE_STATUS_UNKNOWN = 256 };

struct probe_record {
	uint8_t type, flags;
	uint16_t len;
	uint32_t pid; /* of the process, or for a file of its nearest ancestor that was reported; 0 if unknown
		       */
	uint32_t number;
	uint32_t age_us; /* how long before it was sent it happened */
};
