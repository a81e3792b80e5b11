/* init_blob.h: the guest's init, a static program that is carried inside wks. */
#pragma once

extern const char init_blob[], init_blob_end[];
