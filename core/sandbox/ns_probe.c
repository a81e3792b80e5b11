/* Whether this host lets an ordinary user make the sandbox: only trying can tell. */
#include <string.h>
#include <sys/mount.h>

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/ns.h"
#include "sandbox/userns.h"
#include "wire/layout.h"

static bool setting_is(const char *sysctl, const char *name, const char *value)
{
	AUTO_FREE char *path = xformat("%s/%s", sysctl, name);
	AUTO_BUF struct buf text = { 0 };
	struct err e;

	file_read(AT_FDCWD, path, 64, &text, &e);
	buf_trim(&text);
	return text_is(text.data, value);
}

const char *ns_diagnose(const char *sysctl)
{
	if (setting_is(sysctl, "kernel/unprivileged_userns_clone", "0"))
		return "user namespaces are turned off; run 'sudo sysctl kernel.unprivileged_userns_clone=1'";
	if (setting_is(sysctl, "user/max_user_namespaces", "0"))
		return "user namespaces are turned off; run 'sudo sysctl user.max_user_namespaces=15000'";
	if (setting_is(sysctl, "kernel/apparmor_restrict_unprivileged_userns", "1"))
		return "AppArmor restricts user namespaces; allow them for wks alone with: printf 'abi "
		       "<abi/4.0>,\\nprofile "
		       "wks \"%s\" flags=(unconfined) {\\n userns,\\n}\\n' \"$(realpath \"$(command -v "
		       "wks)\")\" | sudo tee "
		       "/etc/apparmor.d/wks && sudo apparmor_parser -r /etc/apparmor.d/wks";
	return "user namespaces are forbidden, as in most containers; with Docker, start this one with "
	       "--security-opt "
	       "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";
}

static int try_mounts(void *dir, struct err *e)
{
	if (chmod(dir, 0711) < 0 || chdir(dir) < 0 || mkdir("try", 0700) < 0 || chmod("try", 0777) < 0 ||
	    chdir("try") < 0)
		return err_set(e, -errno, "enter %s", (const char *)dir);
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return err_set(e, -errno, "mount");
	if (userns_become_root(e) < 0 ||
	    mount_at("proc", "proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL, e) < 0 ||
	    dir_make(AT_FDCWD, "lower", 0755, e) < 0 || dir_make(AT_FDCWD, "upper", 0755, e) < 0 ||
	    dir_make(AT_FDCWD, "work", 0755, e) < 0)
		return e->code;
	if (mount_at("wks", "merged", "overlay", 0,
		     "userxattr,volatile,lowerdir=lower,upperdir=upper,workdir=work", e) < 0)
		return err_msg(e, -EMEDIUMTYPE,
			       "overlayfs cannot be used in wks's cache; it takes Linux 5.11, and a cache "
			       "(WKS_HOME) on a "
			       "local file system that is not itself an overlay");
	return 0;
}

int ns_probe(struct err *e)
{
	AUTO_SCRATCH struct scratch dir = { 0 };

	if (scratch_new(&dir, e) < 0)
		return e->code;
	if (userns_run(&(struct userns_child){ .namespaces = NS_NAMESPACES & ~CLONE_NEWNET,
					       .run = try_mounts,
					       .ctx = dir.path },
		       e) == 0)
		return 0;
	return e->code == -EMEDIUMTYPE ? e->code
				       : err_msg(e, e->code, "%s (%s)", ns_diagnose("/proc/sys"), e->msg);
}
