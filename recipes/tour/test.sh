#!/bin/sh
status=0 ok='ok  ' fail=FAIL
[ ! -t 1 ] || ok='\033[32mok\033[0m  ' fail='\033[31mFAIL\033[0m'

check() {
	got=$(./total.sh "$2")
	if [ "$got" = "$3" ]; then
		printf '%b  %s\n' "$ok" "$1"
	else
		printf '%b  %s: %s cents, not %s\n' "$fail" "$1" "$got" "$3"
		status=1
	fi
}

check "one coffee" 1 1200
check "three coffees" 2 3600
check "a mug and a teapot" 3 3300
exit "$status"
