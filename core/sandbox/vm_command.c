#include <inttypes.h>
#include <unistd.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "sandbox/vm.h"

/* An emulated CPU shows the host's time-stamp counter, and the guest's own attempt to find its rate fails or
 * hangs. A wrong rate would make every clock in the guest drift. */
static uint64_t tsc_khz(void)
{
	uint64_t ticks[2] = { 0, 0 };
	int64_t times[2] = { 0, 0 };

	for (int end = 0; end < 2; end++) {
		int64_t tightest = INT64_MAX;

		usleep(end ? 50000 : 0);
		for (int i = 0; i < 32; i++) {
			int64_t before = clock_read(CLOCK_MONOTONIC);
			uint64_t now = __rdtsc();
			int64_t span = clock_read(CLOCK_MONOTONIC) - before;

			if (span < tightest) {
				tightest = span;
				ticks[end] = now;
				times[end] = before + span / 2;
			}
		}
	}
	return (uint64_t)((double)(ticks[1] - ticks[0]) * 1e6 / (double)(times[1] - times[0]));
}

static void add_machine(const struct sandbox_spec *spec, const struct vm_devices *devices, struct strv *argv)
{
	const uint64_t megabytes = spec->memory >> 20;

	STRV_ADD(argv, QEMU, "-nodefaults", "-no-user-config", "-display", "none", "-nic", "none",
		 "-no-reboot");
	/* Without the PIT and the PIC an emulated boot hangs. */
	STRV_ADD(argv, "-M", "microvm,rtc=on,pit=on,pic=on,memory-backend=ram");
	if (spec->tier->accelerated) {
		/* The virtio devices are on a second IOAPIC, which KVM's own interrupt controller lacks. */
		STRV_ADD(argv, "-accel", "kvm,kernel-irqchip=split");
		/* "migratable" leaves out the invariant TSC, with which no state could be saved; the guest
		 * then keeps time by kvmclock, which stops and goes on with it. Nested VMs and performance
		 * counters would open more of KVM to the guest, and where the host is a VM itself, QEMU often
		 * aborts on setting their registers. */
		STRV_ADD(argv, "-cpu", "host,migratable=on,vmx=off,svm=off,pmu=off");
	} else {
		/* With a thread for each emulated CPU, one may keep a translation of code that another has
		 * just patched, which crashes kernels and JIT compilers. Five-level paging would only
		 * lengthen each emulated page walk. */
		STRV_ADD(argv, "-accel", "tcg,thread=single,tb-size=256", "-cpu", "max,la57=off");
	}
	strv_add(argv, "-smp");
	strv_addf(argv, "%u", spec->cpus);
	strv_add(argv, "-m");
	strv_addf(argv, "%" PRIu64 "M", megabytes);
	strv_add(argv, "-object");
	/* The jail answers this open with descriptor 0. */
	strv_addf(argv,
		  "memory-backend-file,id=ram,size=%" PRIu64 "M,mem-path=/proc/self/fd/0,share=%s,dump=off",
		  megabytes, devices->overlay ? "off" : "on");
	if (!devices->initrd)
		STRV_ADD(argv, "-S", "-incoming", "defer");
}

static void add_kernel(const struct sandbox_spec *spec, const struct vm_devices *devices, struct strv *argv)
{
	struct buf line = { 0 };

	strv_add(argv, "-kernel");
	strv_addf(argv, "/proc/self/fd/%d", devices->kernel);
	if (!devices->initrd)
		return;
	strv_add(argv, "-initrd");
	strv_addf(argv, "/proc/self/fd/%d", devices->initrd);
	buf_puts(&line, "console=ttyS0 loglevel=1 reboot=t panic=-1 audit=0 pci=off cryptomgr.notests");
	/* Emulated code does not speculate across the guest's privilege levels. */
	if (!spec->tier->accelerated)
		buf_printf(&line,
			   " tsc_early_khz=%" PRIu64
			   " tsc=reliable no_timer_check mitigations=off init_on_alloc=0",
			   tsc_khz());
	strv_add(argv, "-append");
	strv_own(argv, buf_take(&line));
}

static void add_fd_set(int fd, struct strv *argv)
{
	strv_add(argv, "-add-fd");
	strv_addf(argv, "fd=%d,set=%d", fd, fd);
}

static void add_disk(const char *name, const char *options, int fd, struct strv *argv)
{
	add_fd_set(fd, argv);
	strv_add(argv, "-blockdev");
	strv_addf(argv, "node-name=%s,%s,file.driver=file,file.locking=off,file.filename=/dev/fdset/%d", name,
		  options, fd);
}

static void add_disks(const struct vm_devices *devices, struct strv *argv)
{
	/* The guest's flushes would only protect a disposable disk against a crash of the host. */
	add_disk("image", "driver=raw,read-only=on", devices->image, argv);
	if (devices->overlay) {
		add_disk("base", "driver=raw,read-only=on", devices->disk, argv);
		add_disk("disk", "driver=qcow2,backing=base,cache.no-flush=on", devices->overlay, argv);
	} else {
		add_disk("disk", "driver=raw,cache.no-flush=on", devices->disk, argv);
	}
	STRV_ADD(argv, "-device", "virtio-blk-device,drive=image,serial=image");
	/* When the host's disk is full, the guest gets errors; by default it would be paused for good. */
	STRV_ADD(argv, "-device", "virtio-blk-device,drive=disk,serial=disk,werror=report");
}

static void add_streams(const struct vm_devices *devices, struct strv *argv)
{
	strv_add(argv, "-chardev");
	strv_addf(argv, "socket,id=monitor,fd=%d", devices->monitor);
	strv_add(argv, "-chardev");
	strv_addf(argv, "socket,id=watch,fd=%d", devices->watch);
	strv_add(argv, "-chardev");
	strv_addf(argv, "socket,id=stream,fd=%d", devices->stream);
	add_fd_set(devices->console, argv);
	strv_add(argv, "-chardev");
	strv_addf(argv, "file,id=console,append=on,path=/dev/fdset/%d", devices->console);
	STRV_ADD(argv, "-mon", "chardev=monitor,mode=control", "-mon", "chardev=watch,mode=control");
	STRV_ADD(argv, "-serial", "chardev:console");
	STRV_ADD(argv, "-device", "virtio-serial-device,max_ports=2", "-device",
		 "virtserialport,chardev=stream,nr=1");
}

void vm_command(const struct sandbox_spec *spec, const struct vm_devices *devices, struct strv *argv)
{
	add_machine(spec, devices, argv);
	add_kernel(spec, devices, argv);
	add_disks(devices, argv);
	add_streams(devices, argv);
}
