/* bpf.h: the source of reports in a guest that has its own kernel. The programs are in bpf/. */
#pragma once

#include "guest/probe.h"

extern const struct probe_source bpf_source;
