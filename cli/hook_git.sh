#!/bin/sh
# Runs a check in a wks sandbox. Arguments: [--or-local] OPTIONS -- CMD...
or_local=
if [ "$1" = --or-local ]; then or_local=1 && shift; fi
in_sandbox() { [ -d /run/wks ] && [ "$(uname -n)" = wks ]; }
if ! in_sandbox; then
	# An editor or a git GUI may have a shorter PATH than the user's shell.
	wks=$(command -v wks) || wks=${wks_at_install-}
	[ -x "$wks" ] || wks=$(git config wks.program) || wks=
	[ -x "$wks" ] || wks=${HOME-}/.local/bin/wks
	if [ -x "$wks" ]; then exec "$wks" run -q --rm --apply "$@" </dev/null; fi
	if [ -z "$or_local" ]; then
		echo "wks: this check runs in a sandbox, but wks is not installed, or not on PATH." >&2
		echo "Install it, or tell the hook where it is: git config wks.program /PATH/TO/wks" >&2
		exit 125
	fi
	echo "wks: not installed, so this check runs on your working tree, with no sandbox" >&2
fi
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
