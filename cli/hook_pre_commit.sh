#!/bin/sh
# The entry of .pre-commit-hooks.yaml. It runs from pre-commit's clone of this repo, so also without wks.
# Arguments: [--or-local] [OPTIONS --] CMD... FILE...
or_local=
if [ "${1-}" = --or-local ]; then or_local=1 && shift; fi

has_command() {
	while [ $# -gt 1 ] && [ "$1" != -- ]; do shift; done
	[ $# -gt 1 ]
}

case ${1-} in -*) ;; *) set -- -- "$@" ;; esac
if ! has_command "$@"; then
	echo "wks: this hook's args in .pre-commit-config.yaml name no command." >&2
	echo "Write args: [CMD, ...], or with options of 'wks run', args: [OPTION, ..., --, CMD, ...]" >&2
	exit 125
fi
# In a commit, git may have an index of its own. But a hook must see what an earlier one has fixed.
# pre-commit has put the unstaged edits aside, except for those in submodules.
if [ -n "${GIT_INDEX_FILE-}" ] && git diff --quiet --no-ext-diff --no-textconv --ignore-submodules; then
	set -- --staged "$@"
fi
if [ -n "$or_local" ]; then set -- --or-local "$@"; fi
# shellcheck source=cli/hook_git.sh
. "${0%/*}/hook_git.sh"
