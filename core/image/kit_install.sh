#!/bin/sh
# Installs the kit that it lies in. It runs as root in a builder sandbox, which may be emulated, so it starts
# few programs. Beside it:
#   plan          on each line an action, then package names or files
#   total         how many packages dpkg unpacks, configures and removes
#   sources.list  only in the seed's kit, which also sets up the rest of the default image
set -euf
umask 022
kit=/.wks-kit
export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LC_ALL=C.UTF-8
export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true

run_dpkg() {
	dpkg --status-fd 3 --force-unsafe-io --force-confdef --force-confold "$@" </dev/null
}

# The seed was unpacked on the host, where no package's code may run.
run_preinsts() {
	for name; do
		for script in "/var/lib/dpkg/info/$name.preinst" "/var/lib/dpkg/info/$name:amd64.preinst"; do
			[ -e "$script" ] || continue
			DPKG_ROOT='' DPKG_ADMINDIR=/var/lib/dpkg DPKG_MAINTSCRIPT_NAME=preinst \
				DPKG_MAINTSCRIPT_PACKAGE=$name DPKG_MAINTSCRIPT_PACKAGE_REFCOUNT=1 \
				DPKG_MAINTSCRIPT_ARCH=amd64 DEBCONF_PACKAGE=$name "$script" install </dev/null 3>&-
		done
	done
}

follow_plan() {
	while read -r action words; do
		# shellcheck disable=SC2086 # a list, and globbing is off
		set -- $words
		case $action in
		preinst) run_preinsts "$@" ;;
		# Essential packages need one another, and others need them without saying so.
		essential) run_dpkg --no-triggers --force-depends --configure -- "$@" ;;
		unpack) run_dpkg --no-triggers --auto-deconfigure --unpack -- "$@" ;;
		configure) run_dpkg --no-triggers --configure -- "$@" ;;
		remove) run_dpkg --no-triggers --force-depends --remove -- "$@" ;;
		*)
			echo "unknown action in the kit's plan: $action" >&2
			exit 1
			;;
		esac
	done <plan
	run_dpkg --configure --pending
	: >finished
}

count_steps() {
	steps=0
	echo "wks-step 0 $total"
	while read -r kind stage _; do
		case "$kind $stage" in
		'processing: install:' | 'processing: upgrade:' | 'processing: configure:' | 'processing: remove:')
			[ "$steps" -ge "$total" ] || echo "wks-step $steps $total"
			steps=$((steps + 1))
			;;
		esac
	done
}

before_base() {
	chmod 755 /
	printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
	chmod 755 /usr/sbin/policy-rc.d
}

after_base() {
	useradd --uid 1000 --user-group --create-home --shell /bin/bash dev
	# Without !fqdn, sudo looks up the host's name on every call.
	printf 'Defaults !fqdn\ndev ALL=(ALL:ALL) NOPASSWD: ALL\n' >/etc/sudoers.d/dev
	chmod 440 /etc/sudoers.d/dev
	install -d -o dev -g dev /workspaces
	cp sources.list /etc/apt/sources.list
	echo 'Acquire::Languages "none";' >/etc/apt/apt.conf.d/50wks
	[ -s /etc/hosts ] || printf '127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n' >/etc/hosts
}

# Whatever identifies a machine would be shared by every sandbox.
tidy() {
	cd /
	[ ! -s /etc/machine-id ] || : >/etc/machine-id
	set +f
	rm -rf "$kit" /var/lib/dbus/machine-id /etc/ssh/ssh_host_*_key /etc/ssh/ssh_host_*_key.pub \
		/var/cache/debconf/*-old /var/lib/dpkg/*-old /var/cache/ldconfig/aux-cache \
		/var/log/dpkg.log /var/log/alternatives.log
}

cd "$kit"
read -r total <"$kit/total"
[ ! -e sources.list ] || before_base
# dpkg's status lines go down the pipe. Its other output goes to stderr, where it cannot split a step's line.
follow_plan 3>&1 >&2 | count_steps
if [ ! -e finished ]; then
	echo "dpkg could not install the packages" >&2
	exit 1
fi
[ ! -e sources.list ] || after_base
tidy
echo "wks-step $total $total"
