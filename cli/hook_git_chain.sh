#!/bin/sh
# The earlier hook may go by its own name and by its neighbours, so it runs among links to them.
hooks=$(CDPATH='' cd -P -- "$(dirname -- "$0")" && pwd) || exit
[ -x "$hooks/pre-commit.before-wks" ] || exit 0
links=$(mktemp -d "$hooks.XXXXXX" 2>/dev/null || mktemp -d) || exit
trap 'rm -rf "$links"' EXIT
trap 'exit 130' HUP INT TERM
echo '*' >"$links/.gitignore"
for file in "$hooks"/* "$hooks"/.[!.]*; do
	if [ -e "$file" ] && [ ! -e "$links/${file##*/}" ]; then ln -s "$file" "$links/"; fi
done
ln -sf "$hooks/pre-commit.before-wks" "$links/pre-commit" && "$links/pre-commit" "$@"
