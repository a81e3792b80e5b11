#!/bin/sh
# Runs in the guest: ACTION FOLDER PORT [ARGUMENT...]. REDISCLI_AUTH is the password of the user "wks".
set -eu
action=$1 top=$2 port=$3
shift 3
export LC_ALL=C

fail() {
	printf '%s\n' "$@" >&2
	exit 1
}

flavour=redis
command -v redis-server >/dev/null || flavour=valkey
command -v $flavour-server >/dev/null ||
	fail "the image has neither redis-server nor valkey-server; add one to it"

cli() { $flavour-cli -p "$port" --user wks "$@"; }
scratch_cli() { (unset REDISCLI_AUTH && exec $flavour-cli -s socket "$@"); }
last_words() { tail -n 8 log | sed 's/^[0-9]*:[A-Z] [^#*]*[#*] //'; }

# The client's status does not tell of an error.
must() {
	answer=$("$@" 2>&1) || :
	[ "$answer" = OK ] || fail "$answer" "$(last_words)"
}

# Before version 7 the command is always allowed, and the setting is unknown.
allow_debug() {
	case $($flavour-server --version) in
	*" v="[1-5].*) fail "the image's Redis is too old; wks needs version 6 or later" ;;
	*" v=6."*) ;;
	*) echo "enable-debug-command local" ;;
	esac
}

await() {
	until "$1" info 2>/dev/null | tr -d '\r' | grep -cxE "process_id:$pid|loading:0" | grep -qx 2; do
		kill -0 "$pid" 2>/dev/null || fail "the server did not start:" "$(last_words)"
		sleep 0.01
	done
}

# The settings come on stdin. The server tells the name of their file to whoever asks. Version 6.0 has no
# rules for channels.
serve() {
	cat >"$1"
	if grep -q '&' "$1" && $flavour-server --version | grep -q ' v=6\.0\.'; then sed -i 's/ &\*//' "$1"; fi
	setsid $flavour-server "$top/branch/$1" </dev/null >log 2>&1 &
	pid=$!
	await cli
	rm "$1"
}

# A server keeps the backlog for redis_untouched() once a replica has called. This one is sent away while it
# waits, so no data is copied.
count_writes() {
	must cli config set repl-diskless-sync-delay 3600
	cli --rdb /dev/null >/dev/null 2>&1 &
	while kill -0 $! 2>/dev/null && [ "$(cli client kill type replica)" = 0 ]; do :; done
	must cli config set repl-diskless-sync-delay 0
}

load_dump() { must "$1" debug reload merge noflush nosave; }

load_commands() {
	sed "1s/^$(printf '\357\273\277')//; /^[[:space:]]*#/d" "$1" | cli --no-raw >answers 2>&1 ||
		fail "$(tail -n 3 answers)"
	if grep -m 3 -E '^( *[0-9]+\) )*\(error\)|^Invalid argument|^Error: |^Could not connect' answers >&2; then
		exit 1
	fi
	rm answers
}

load() {
	case $(head -c 9 "$1" | tr -d '\000') in
	REDIS[0-9][0-9][0-9][0-9] | VALKEY[0-9][0-9][0-9])
		cat "$1" >dump.rdb
		: >log
		load_dump cli
		;;
	\*[0-9]*) cli --pipe <"$1" >&2 ;;
	*) load_commands "$1" ;;
	esac
}

# A server of our own gets the reference as databases 16 to 31, and a copy of the branch as 0 to 15.
compare() {
	scratch=$(mktemp -d "$top/scratch/XXXXXX")
	pid=
	trap '[ -z "$pid" ] || kill -9 "$pid" 2>/dev/null; rm -rf "$scratch"' EXIT
	cd "$scratch"
	if [ "$1" = running ]; then
		cli --rdb branch.rdb >log 2>&1 || fail "the server did not hand over its data:" "$(tail -n 2 log)"
	else
		cp "$top/branch/dump.rdb" branch.rdb
	fi
	{
		printf '%s\n' 'port 0' 'unixsocket socket' 'databases 32' 'save ""'
		allow_debug
	} >settings
	$flavour-server ./settings </dev/null >log 2>&1 &
	pid=$!
	await scratch_cli
	ln -s "$top/reference/dump.rdb" dump.rdb
	load_dump scratch_cli
	for n in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
		echo "swapdb $n $((n + 16))"
	done | scratch_cli >/dev/null
	mv branch.rdb dump.rdb
	load_dump scratch_cli
	shift
	scratch_cli --raw eval "$@"
}

[ "$action" = prepare ] || cd "$top/branch"
case $action in
prepare)
	mkdir -p "$top/branch" "$top/reference" "$top/scratch"
	chmod 755 "$top" "$top/reference"
	# It fails where all users are one.
	chown "$1" "$top/branch" "$top/scratch" 2>/dev/null || :
	;;
create)
	debug=$(allow_debug)
	printf '%s\n' "$1" "$debug" | serve seeding.conf
	;;
seed)
	[ -f "$1" ] || fail "it is not in the sandbox; if git ignores it, name it in the setting \`include\`"
	load "$1"
	;;
import)
	cat >imported
	load imported
	rm imported
	;;
settle)
	must cli save
	cli shutdown nosave
	while cli ping >/dev/null 2>&1; do sleep 0.01; done
	cp dump.rdb ../reference/dump.rdb
	chmod 444 ../reference/dump.rdb
	;;
start)
	rm -rf ../scratch/*
	name=resumed.conf
	if cmp -s dump.rdb ../reference/dump.rdb; then name=untouched.conf; fi
	printf '%s\n' "$1" | serve $name
	count_writes
	;;
flush)
	while cli info persistence | grep -q '^rdb_bgsave_in_progress:1'; do sleep 0.05; done
	must cli save
	;;
compare) compare "$@" ;;
esac
