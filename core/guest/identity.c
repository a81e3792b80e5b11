#include <linux/random.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/guest.h"

/* A clone wakes with its template's generator state, and the kernel has no way to notice. */
static int reseed(const struct strv *request, struct err *e)
{
	struct {
		int bits, size;
		uint8_t bytes[32];
	} seed = { .bits = 256, .size = 32 };
	AUTO_FD int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);

	if (!fields_bytes(request, "entropy", seed.bytes, sizeof(seed.bytes)))
		return err_msg(e, -EINVAL, "no entropy came from the host");
	if (fd < 0 || ioctl(fd, RNDADDENTROPY, &seed) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
		return err_set(e, -errno, "reseed the random generator");
	return 0;
}

int identity_set_clock(const struct strv *request, struct err *e)
{
	const struct timespec now = timespec_from_ns((int64_t)fields_number(request, "time"));

	return clock_settime(CLOCK_REALTIME, &now) < 0 ? err_set(e, -errno, "set the clock") : 0;
}

static int raise_loopback(struct err *e)
{
	AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq lo = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };

	return fd < 0 || ioctl(fd, SIOCSIFFLAGS, &lo) < 0 ? err_set(e, -errno, "bring up lo") : 0;
}

static int put(const char *path, const char *text, struct err *e)
{
	return file_replace(AT_FDCWD, path, text, strlen(text), 0644, e);
}

/* What stays the same in every clone, and so is done once. */
static int settle(struct err *e)
{
	file_put(AT_FDCWD, "/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
	if (raise_loopback(e) < 0 || dir_make(AT_FDCWD, "/etc", 0755, e) < 0 ||
	    put("/etc/hostname", GUEST_HOST_NAME "\n", e) < 0)
		return e->code;
	return put("/etc/hosts",
		   "127.0.0.1 localhost\n127.0.1.1 " GUEST_HOST_NAME "\n::1 localhost ip6-localhost\n", e);
}

static int new_ids(struct err *e)
{
	uint8_t bytes[32];
	char hex[65], line[48];
	int r;

	random_bytes(bytes, sizeof(bytes));
	text_hex(bytes, sizeof(bytes), hex);
	snprintf(line, sizeof(line), "%.8s-%.4s-4%.3s-a%.3s-%.12s\n", hex, hex + 8, hex + 13, hex + 17,
		 hex + 20);
	r = file_put(AT_FDCWD, GUEST_BOOT_ID, line);
	if (r < 0)
		return err_set(e, r, "write the boot id");
	snprintf(line, sizeof(line), "%s\n", hex + 32);
	return put("/etc/machine-id", line, e);
}

int identity_renew(const struct strv *request, struct err *e)
{
	static bool settled;

	if ((guest_has_kernel && (reseed(request, e) < 0 || identity_set_clock(request, e) < 0)) ||
	    (!settled && settle(e) < 0))
		return e->code;
	settled = true;
	return new_ids(e);
}
