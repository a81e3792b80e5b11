/* init_blob.h: the guest's init, a static program that is carried inside wks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

extern const char init_blob[], init_blob_end[];

static inline size_t init_blob_size(void)
{
	return (uintptr_t)init_blob_end - (uintptr_t)init_blob;
}
