/* main.c: the state that every wks process starts from. */
#include <signal.h>

#include "base/fs.h"
#include "cli/cli.h"

/* Otherwise the next file that we open would stand in for a closed stdout or stderr. */
static bool open_standard_fds(void)
{
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return false;
	return true;
}

int main(int argc, char **argv)
{
	if (!open_standard_fds())
		return EXIT_WKS;
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL); /* if it came to us ignored, no child could be waited for */
	return cli_dispatch(commands, (const char *const *)argv + (argc > 0));
}
