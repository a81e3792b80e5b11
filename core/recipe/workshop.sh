#!/bin/sh
# What runs as root in a connected builder. The first argument names the job. The image may be any, so the
# job for Features uses nothing but the shell.
set -eu
umask 022
# In lower case like all its variables, so that none is an option of a Feature.
build=${0%/*}

has() {
	command -v "$1" >/dev/null 2>&1
}

# Debian's own lines give way to the file `mirror`, for this once. Other repositories stay.
apt_packages() {
	export DEBIAN_FRONTEND=noninteractive
	mkdir -p "$build/lists/partial" "$build/archives/partial" "$build/parts"
	cat >"$build/apt.conf" <<-END
		Dir::State::lists "$build/lists";
		Dir::Cache "$build";
		Acquire::Languages "none";
		DPkg::Options { "--force-confdef"; "--force-confold"; "--force-unsafe-io"; };
	END
	# shellcheck source=/dev/null
	release=$(. /etc/os-release && [ "${ID:-}" = debian ] && echo "${VERSION_CODENAME:-}") || release=
	if [ -n "$release" ] && [ -s "$build/mirror" ]; then
		sed -E "s/ [a-z]+(-[a-z]+)? main\$/ $release\\1 main/" "$build/mirror" >"$build/sources.list"
		for part in /etc/apt/sources.list.d/*; do
			[ ! -f "$part" ] || [ "${part##*/}" = debian.sources ] || cp "$part" "$build/parts"
		done
		echo "Dir::Etc::sourcelist \"$build/sources.list\"; Dir::Etc::sourceparts \"$build/parts\";" \
			>>"$build/apt.conf"
	fi
	# One repository that is gone need not stop the install.
	apt-get -c "$build/apt.conf" -q update || :
	apt-get -c "$build/apt.conf" -q -y --no-install-recommends install -- "$@"
}

# The files apt, apk and dnf each hold the names for that manager, one a line.
job_packages() {
	for manager in apt-get apk dnf microdnf yum ''; do
		! has "$manager" || break
	done
	case $manager in
	apt-get | '') list=apt ;;
	apk) list=apk ;;
	*) list=dnf ;;
	esac
	while read -r name; do
		set -- "$@" "$name"
	done <"$build/$list"
	[ $# -gt 0 ] || return 0
	case $manager in
	apt-get) apt_packages "$@" ;;
	apk) apk add --no-cache -- "$@" ;;
	'')
		echo "the image has no apt-get, apk or dnf with which to install: $*"
		exit 1
		;;
	*) "$manager" -y install "$@" && "$manager" clean all ;;
	esac
}

# Makes of Debian's container image what the default image is on a host with apt.
job_default() {
	job_packages
	id dev >/dev/null 2>&1 || useradd --uid 1000 --user-group --create-home --shell /bin/bash dev
	printf 'Defaults !fqdn\ndev ALL=(ALL:ALL) NOPASSWD: ALL\n' >/etc/sudoers.d/dev
	chmod 440 /etc/sudoers.d/dev
	install -d -o dev -g dev /workspaces
	if [ -s "$build/sources.list" ]; then
		cp "$build/sources.list" /etc/apt/sources.list
		rm -f /etc/apt/sources.list.d/debian.sources
	fi
}

# A user that is still to be made will most likely live under /home.
home_of() {
	if [ -r /etc/passwd ]; then
		while IFS=: read -r name _ uid _ _ home _; do
			if [ "$name" = "$1" ] || [ "$uid" = "$1" ]; then
				printf '%s\n' "$home"
				return
			fi
		done </etc/passwd
	fi
	case $1 in
	root | 0) echo /root ;;
	*) printf '/home/%s\n' "$1" ;;
	esac
}

job_feature() {
	_REMOTE_USER_HOME=$(home_of "${_REMOTE_USER:?}")
	_CONTAINER_USER_HOME=$(home_of "${_CONTAINER_USER:?}")
	export _REMOTE_USER_HOME _CONTAINER_USER_HOME
	cd "$build/$1"
	exec ./install.sh
}

# The first argument is a folder on the disk itself, since overlays do not stack. The file `bases` has on each
# line an archive and the name for its image. Further arguments are buildah's.
job_dockerfile() {
	mkdir -p "$1/tmp" "$build/context"
	printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/store"\nrunroot = "%s/run"\n' "$1" "$1" >"$1/storage.conf"
	export CONTAINERS_STORAGE_CONF="$1/storage.conf" TMPDIR="$1/tmp" BUILDAH_ISOLATION=chroot
	shift
	while read -r archive name; do
		image=$(buildah pull --quiet "oci-archive:$build/$archive")
		buildah tag "$image" "$name"
		rm "$build/$archive"
	done <"$build/bases"
	cp /etc/ssl/certs/ca-certificates.crt "$build/trust"
	: >"$build/no-ignore"
	buildah build --format docker --pull=never --network host --ignorefile "$build/no-ignore" \
		--file "$build/Dockerfile" --tag "docker-archive:$build/image.tar" "$@" "$build/context"
}

case $1 in
packages) job_packages ;;
default) job_default ;;
feature) job_feature "$2" ;;
dockerfile)
	shift
	job_dockerfile "$@"
	;;
esac
