#!/bin/sh
# Makes a Debian package of the tree that `make deb` has installed under WORK/root. Needs no root.
# usage: .ci/deb.sh WORK VERSION OUTPUT
set -eu
umask 022
work=$1 version=$2 output=$3
root=$work/root

command -v dpkg-shlibdeps >/dev/null || {
	echo "make deb needs dpkg-shlibdeps; install the package dpkg-dev" >&2
	exit 1
}

# dpkg-shlibdeps sees only what is linked, so it also gets a program that links what wks loads with dlopen.
loaded=$(cat core/*/*.c cli/*.c tui/*.c | tr -d '\n' | grep -o 'DL_DEFINE([^;]*;' |
	sed -n 's/.*"\(lib[^"]*\.so\.[0-9]*\)".*/-l:\1/p' | sort -u)
# shellcheck disable=SC2086 # lists
echo 'int main(void) { return 0; }' | ${CC:-cc} -x c -o "$root/loaded" - -Wl,--no-as-needed $loaded
mkdir -p "$work/debian" "$root/DEBIAN"
: >"$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O root/usr/bin/wks root/loaded)
rm "$root/loaded"
programs=$(./install.sh --run-packages)

strip "$root/usr/bin/wks"
gzip -9n "$root"/usr/share/man/man*/*
install -D -m 644 LICENSE "$root/usr/share/doc/wks/copyright"
install -m 644 README.md "$root/usr/share/doc/wks/"
(cd "$root" && find usr -type f -exec md5sum {} + | LC_ALL=C sort -k 2 >DEBIAN/md5sums)
cat >"$root/DEBIAN/control" <<END
Package: wks
Version: $version
Architecture: amd64
Maintainer: ${MAINTAINER:-The wks maintainers}
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f 1)
Depends: ${libraries#shlibs:Depends=}$(echo "$programs" | sed 's/^/, /' | tr -d '\n')
Section: devel
Priority: optional
Description: disposable sandboxes that hold your git working tree
 wks runs a command in a microVM, or in namespaces, with a copy of your
 working tree. No secret is inside, and a proxy is the only way out.
END
chmod -R u=rwX,go=rX,g-s "$root"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$output"
