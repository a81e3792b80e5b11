#!/bin/sh
# Installs wks and the packages that it needs. See --help.
set -eu

BUILD_PACKAGES="gcc make pkgconf libc6-dev libsqlite3-dev libjson-c-dev libseccomp-dev libmd-dev
	libarchive-dev libcurl4-openssl-dev libssl-dev libidn2-dev zlib1g-dev libzstd-dev libyaml-dev
	clang libbpf-dev libelf-dev libncurses-dev libvterm-dev"
RUN_PACKAGES="qemu-system-x86 qemu-utils squashfs-tools e2fsprogs git uidmap debian-archive-keyring
	ca-certificates"
# wks reads the address of Debian's mirror from debootstrap when the machine's own sources are not Debian's.
UBUNTU_PACKAGES="debootstrap"
TEST_PACKAGES="libcmocka-dev libclang-rt-dev python3-pytest git-lfs tmux man-db less procps zsh fish pre-commit
	clang-format clang-tidy shellcheck python3-pyflakes groff-base
	bash-completion python3-jsonschema dpkg-dev
	postgresql redis-server
	nginx fcgiwrap openssl libnss-wrapper golang-go default-jdk-headless wrk mitmproxy
	bubblewrap socat ripgrep docker-registry skopeo umoci apache2-utils busybox-static musl-tools zstd time"
TEST_USER="wks-test"

usage() {
	cat <<END
usage: ./install.sh [--demo | --test | --run-packages]

  (no flag)  install the packages that wks needs, build it, and install it under PREFIX
  --demo     the same, then run a command in a VM, and offer a tour of the dashboard
  --test     install the packages that the tests need too, and run the tests
  --run-packages
             only list the packages of the programs that wks runs

PREFIX is ~/.local unless set. CC, CFLAGS and DESTDIR are passed to make.
sudo is used only to install packages.
END
}

say() {
	printf '==> %s\n' "$*"
}

die() {
	printf 'install.sh: %s\n' "$*" >&2
	exit 1
}

have() {
	command -v "$1" >/dev/null 2>&1
}

is_root() {
	[ "$(id -u)" = 0 ]
}

# Prints debian, ubuntu or other. A derivative counts as its parent.
distribution() (
	ID='' ID_LIKE=''
	for file in "${OS_RELEASE:-/etc/os-release}" /usr/lib/os-release; do
		# shellcheck disable=SC1090 # the machine's own file
		[ -r "$file" ] && . "$file" && break
	done
	case " $ID $ID_LIKE " in
	*" ubuntu "*) echo ubuntu ;;
	*" debian "*) echo debian ;;
	*) echo other ;;
	esac
)

missing_packages() {
	for package; do
		dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
			printf ' %s' "$package"
	done
}

apt_get() {
	set -- env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@"
	if is_root; then "$@"; else sudo "$@"; fi
}

install_packages() {
	missing=$(missing_packages "$@")
	if [ -z "$missing" ]; then
		say "The packages that wks needs are installed"
		return
	fi
	say "Installing these packages:$missing"
	is_root || have sudo ||
		die "there is no sudo. As root, run this, then start again: apt-get install$missing"
	# One broken source that has nothing to do with wks is enough to fail an update.
	apt_get update || say "apt-get update failed; trying with the package lists as they are"
	# shellcheck disable=SC2086 # a list
	apt_get install -y --no-install-recommends $missing ||
		die "apt-get could not install the packages. Fix what it reports above, then start again."
}

list_packages() {
	say "This is not Debian or Ubuntu, so install your distribution's equivalents of these Debian packages:"
	printf '    %s\n' "$@" apt dpkg
	say "wks also needs a static C library, and the setting \"mirror\" to name a Debian mirror (man wks-config)"
	if ! { have make && have "${CC:-cc}" && make -s check-libraries; }; then
		die "some of what the build needs is missing. Install the packages above, then start again."
	fi
}

run_packages() {
	# shellcheck disable=SC2086 # a list
	printf '%s\n' $RUN_PACKAGES
	[ "$(distribution)" != ubuntu ] || echo "$UBUNTU_PACKAGES"
}

get_packages() {
	system=$(distribution)
	packages="$BUILD_PACKAGES $(run_packages)"
	[ "$mode" != test ] || packages="$packages $TEST_PACKAGES"
	[ "$mode" != test ] || have npm || packages="$packages nodejs npm"
	# shellcheck disable=SC2086 # a list
	set -- $packages
	if [ "$system" = other ]; then list_packages "$@"; else install_packages "$@"; fi
}

run_tests() {
	if is_root && ! id "$TEST_USER" >/dev/null 2>&1; then
		say "Adding the user $TEST_USER, since the end-to-end tests do not run as root"
		kvm_group=$(getent group kvm | cut -d: -f1)
		PATH=$PATH:/usr/sbin useradd --create-home ${kvm_group:+--groups "$kvm_group"} "$TEST_USER"
	fi
	say "Running the tests"
	make -s -j"$(nproc)" test
}

run_demo() (
	folder=$(mktemp -d) || exit
	trap 'rm -rf "$folder"' EXIT
	trap 'exit 1' INT TERM HUP
	unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
	git init -q "$folder/demo" && cd "$folder/demo" || exit
	cat >hello.c <<'END'
#include <stdio.h>
int main(void) { puts("Hello from a VM"); }
END
	script='uname -sr && cc -o /tmp/hello hello.c && /tmp/hello'
	say "In a throwaway repo: wks run --isolation vm -- sh -c '$script'"
	say "The first run builds the image, which takes some minutes"
	"$wks" run --isolation vm -- sh -c "$script"
)

offer_tour() {
	if [ -t 0 ] && [ -t 1 ]; then
		printf '==> Take the tour? It shows a scripted task in the dashboard, and needs no key. [Y/n] '
		read -r answer || answer=no
		case $answer in
		"" | [Yy]*)
			"$wks" tour
			return
			;;
		esac
	fi
	say "For a tour of the dashboard that needs no key, run: wks tour"
}

install_wks() {
	say "Building wks and installing it under ${DESTDIR:-}$PREFIX"
	make -s -j"$(nproc)" install PREFIX="$PREFIX" DESTDIR="${DESTDIR:-}"
	wks=${DESTDIR:-}$PREFIX/bin/wks
	status=0
	[ "$mode" != demo ] || run_demo || status=$?
	case ":$PATH:" in
	*":$PREFIX/bin:"*) ;;
	*) say "To run wks by name, add this to your shell's profile: export PATH=\"$PREFIX/bin:\$PATH\"" ;;
	esac
	say "wks doctor"
	"$wks" doctor || status=$?
	[ "$mode" != demo ] || [ "$status" != 0 ] || offer_tour || status=$?
	return "$status"
}

absolute() {
	case $1 in
	/*) printf '%s\n' "$1" ;;
	\~ | \~/*) printf '%s\n' "$HOME${1#?}" ;;
	*) printf '%s\n' "$PWD/$1" ;;
	esac
}

case "$*" in
"") mode=install ;;
--demo) mode=demo ;;
--test) mode="test" ;;
--run-packages) run_packages && exit ;;
-h | --help) usage && exit ;;
*) usage >&2 && exit 2 ;;
esac

[ "$(uname -sm)" = "Linux x86_64" ] || die "wks runs on x86-64 Linux only, and this is $(uname -sm)"
PREFIX=$(absolute "${PREFIX:-$HOME/.local}")
PREFIX=${PREFIX%/}
[ -z "${DESTDIR:-}" ] || DESTDIR=$(absolute "$DESTDIR")
cd -- "$(dirname -- "$0")"

get_packages
if [ "$mode" = test ]; then run_tests; else install_wks; fi
