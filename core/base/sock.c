#include "base/sock.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fs.h"

union carried {
	struct cmsghdr head;
	char room[CMSG_SPACE(sizeof(int) * SOCK_FDS_MAX)];
};

int sock_send(int sock, const void *data, size_t len, const int *fds, size_t count)
{
	union carried carried = { .room = { 0 } };
	struct iovec part = { (void *)data, len };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
	ssize_t n;

	if (count > SOCK_FDS_MAX)
		return -E2BIG;
	if (count) {
		carried.head.cmsg_len = CMSG_LEN(sizeof(int) * count);
		carried.head.cmsg_level = SOL_SOCKET;
		carried.head.cmsg_type = SCM_RIGHTS;
		memcpy(carried.room + CMSG_LEN(0), fds, sizeof(int) * count);
		message.msg_control = &carried;
		message.msg_controllen = CMSG_SPACE(sizeof(int) * count);
	}
	n = TEMP_FAILURE_RETRY(sendmsg(sock, &message, MSG_NOSIGNAL));
	return n < 0 ? -errno : fd_write_all(sock, (const char *)data + n, len - (size_t)n);
}

ssize_t sock_receive(int sock, void *data, size_t len, int fds[SOCK_FDS_MAX], size_t *count)
{
	union carried carried;
	struct iovec part = { data, len };
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &carried,
		.msg_controllen = sizeof(carried),
	};
	ssize_t n = TEMP_FAILURE_RETRY(recvmsg(sock, &message, MSG_CMSG_CLOEXEC));
	const struct cmsghdr *head = n < 0 ? NULL : CMSG_FIRSTHDR(&message);

	if (n < 0)
		return -errno;
	if (!head || head->cmsg_level != SOL_SOCKET || head->cmsg_type != SCM_RIGHTS)
		return n;
	for (size_t at = CMSG_LEN(0); at + sizeof(int) <= head->cmsg_len; at += sizeof(int)) {
		int fd;

		memcpy(&fd, carried.room + at, sizeof(fd));
		if (*count < SOCK_FDS_MAX)
			fds[(*count)++] = fd;
		else
			close(fd);
	}
	return n;
}

int sock_pair(int *ours, int *theirs)
{
	int ends[2] = { -1, -1 };
	int r = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -errno : 0;

	*ours = r < 0 ? -1 : ends[0];
	*theirs = r < 0 ? -1 : ends[1];
	return r;
}

/* A socket's address holds 107 bytes, so the folder is named by a descriptor, which is returned. */
static int address_of(const char *path, struct sockaddr_un *address)
{
	AUTO_FREE char *folder = path_parent(path);
	AUTO_FD int dir = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (dir < 0)
		return -errno;
	if ((size_t)snprintf(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d/%s", dir,
			     path_base(path)) >= sizeof(address->sun_path))
		return -ENAMETOOLONG;
	return fd_take(&dir);
}

int sock_listen(const char *path)
{
	struct sockaddr_un address;
	AUTO_FD int dir = address_of(path, &address),
		    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (dir < 0)
		return dir;
	unlink(path);
	if (fd < 0 || bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return -errno;
	return fd_take(&fd);
}

int sock_connect(const char *path)
{
	struct sockaddr_un address;
	AUTO_FD int dir = address_of(path, &address),
		    fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (dir < 0)
		return dir;
	if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
	    fcntl(fd, F_SETFL, 0) < 0)
		return -errno;
	return fd_take(&fd);
}

int sock_accept(int listener)
{
	AUTO_FD int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	struct ucred caller;
	socklen_t len = sizeof(caller);

	if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &len) < 0)
		return -errno;
	return caller.uid == geteuid() ? fd_take(&fd) : -EACCES;
}
