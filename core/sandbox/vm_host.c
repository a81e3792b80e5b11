/* What this host offers a VM. */
#include <grp.h>
#include <sys/utsname.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "sandbox/vm.h"

/* The first processor's lines are enough, and reading all of a large machine's is slow. */
static void read_cpuinfo(struct buf *out)
{
	AUTO_FD int fd = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		fd_slurp(fd, 4000, out);
}

static char *cpuinfo_line(const char *cpuinfo, const char *start)
{
	const char *line = strstr(cpuinfo, start);

	return line ? xformat("%.*s ", (int)strcspn(line + 1, "\n"), line + 1) : xstrdup("");
}

bool cpu_can_virtualise(const char *cpuinfo)
{
	AUTO_FREE char *flags = cpuinfo_line(cpuinfo, "\nflags");

	return strstr(flags, " vmx ") || strstr(flags, " svm ");
}

static int probe_emulated(struct err *e)
{
	static const char *const needs[][2] = {
		{ QEMU, "qemu-system-x86" },
		{ "qemu-img", "qemu-utils" },
		{ "mksquashfs", "squashfs-tools" },
		{ "mke2fs", "e2fsprogs" },
	};

	for (size_t i = 0; i < COUNT(needs); i++) {
		AUTO_FREE char *path = proc_which(needs[i][0]);

		if (!path)
			return err_msg(e, -ENOENT, "%s is not on PATH; install the package %s", needs[i][0],
				       needs[i][1]);
	}
	return jail_probe(e);
}

static int refuse_device(int code, struct err *e)
{
	const struct group *group;
	struct stat st;

	if (code == -ENOENT)
		return err_msg(e, code,
			       "there is no /dev/kvm; load the driver with 'sudo modprobe kvm_intel' (or "
			       "kvm_amd), or "
			       "pass the device into this container");
	group = stat("/dev/kvm", &st) == 0 && st.st_gid ? getgrgid(st.st_gid) : NULL;
	if (code == -EACCES)
		return err_msg(e, code,
			       "you may not open /dev/kvm; join its group with 'sudo usermod -aG %s $USER' "
			       "and log in again",
			       group ? group->gr_name : "kvm");
	return err_set(e, code, "open /dev/kvm");
}

static int probe_kvm(struct err *e)
{
	AUTO_BUF struct buf cpuinfo = { 0 };
	AUTO_FD int fd = -1;

	/* Some hosts have a /dev/kvm without the hardware, on which an ordinary guest kernel crashes. */
	read_cpuinfo(&cpuinfo);
	if (!cpu_can_virtualise(buf_str(&cpuinfo)))
		return err_msg(e, -ENOTSUP,
			       "the CPU reports neither vmx nor svm; turn on virtualisation in the firmware, "
			       "or nested "
			       "virtualisation if this machine is itself a VM");
	fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	return fd < 0 ? refuse_device(-errno, e) : probe_emulated(e);
}

const struct tier tier_kvm = {
	.name = "kvm",
	.summary = "a microVM on the CPU's own virtualisation",
	.backend = &backend_vm,
	.accelerated = true,
	.boot_ms = 30000,
	.probe = probe_kvm,
};

const struct tier tier_emulated = {
	.name = "emulated",
	.summary = "the same microVM without hardware help: many times slower",
	.backend = &backend_vm,
	.boot_ms = 180000,
	.probe = probe_emulated,
};

/* A frozen guest remembers its counter's rate. Under KVM it also remembers the CPU's features, and the
 * defences that it chose for that microcode. A cloud gives one name to many models. */
void cpu_fingerprint(struct digest *d, const char *cpuinfo, bool accelerated)
{
	const char *const *always = ARGV("\nmodel name", "\ncpu family", "\nmodel\t", "\nstepping");
	const char *const *native = ARGV("\nmicrocode", "\nflags", "\nbugs", "\naddress sizes");
	AUTO_STRV struct strv lines = { 0 };

	for (; *always; always++)
		strv_own(&lines, cpuinfo_line(cpuinfo, *always));
	for (; accelerated && *native; native++)
		strv_own(&lines, cpuinfo_line(cpuinfo, *native));
	digest_list(d, &lines);
}

/* Only the same QEMU, on the same KVM, is sure to load a saved state. Debian keeps a kernel's release through
 * some updates. */
void vm_fingerprint(struct digest *d, bool accelerated)
{
	AUTO_FREE char *qemu = proc_which(QEMU);
	AUTO_BUF struct buf cpuinfo = { 0 };
	struct utsname system;

	digest_file_stamp(d, qemu);
	read_cpuinfo(&cpuinfo);
	cpu_fingerprint(d, buf_str(&cpuinfo), accelerated);
	if (accelerated && uname(&system) == 0) {
		digest_text(d, system.release);
		digest_text(d, system.version);
	}
}
