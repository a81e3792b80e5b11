/* Notices when a VM runs out of memory or disk. In a shared kernel these figures are the host's, and the host
 * keeps the watch. */
#include <string.h>
#include <sys/statvfs.h>

#include "guest/guest.h"

enum { DISK_NEARLY_FULL = 32 << 20, MEMORY_FLOOR_KB = 12 << 10, STARVED_CHECKS = 5 };

static uint64_t read_figure(const char *path, const char *label)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_BUF struct buf text = { 0 };
	const char *at;

	if (fd < 0 || fd_slurp(fd, 1 << 16, &text) < 0)
		return UINT64_MAX;
	at = strstr(buf_str(&text), label);
	return at ? strtoull(at + strlen(label), NULL, 10) : UINT64_MAX;
}

uint64_t strain_oom_kills(void)
{
	return guest_has_kernel ? read_figure("/proc/vmstat", "\noom_kill ") : 0;
}

bool strain_disk_full(void)
{
	struct statvfs fs;

	return guest_has_kernel && statvfs("/", &fs) == 0 && fs.f_blocks &&
	       (fs.f_bavail * fs.f_frsize < DISK_NEARLY_FULL || (fs.f_files && !fs.f_favail));
}

/* With no swap, the kernel would evict and reread program code for minutes before it killed anything. */
void strain_relieve(void)
{
	static unsigned starved;

	if (!guest_has_kernel)
		return;
	starved = read_figure("/proc/meminfo", "\nMemAvailable:") < MEMORY_FLOOR_KB ? starved + 1 : 0;
	if (starved == STARVED_CHECKS) {
		file_put(AT_FDCWD, "/proc/sysrq-trigger", "f");
		starved = 0;
	}
}
