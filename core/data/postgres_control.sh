#!/bin/sh
# HOME PORT STEP ARGUMENT...: the guest's side of a PostgreSQL service. HOME holds the clusters `branch` and
# `reference`, their logs, and `bin`, a link to the programs that made them.
set -eu
home=$1 port=$2 step=$3
shift 3
bin=$home/bin admin=wks_admin sockets=/run/postgresql

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

pause() {
	sleep 0.01 2>/dev/null || sleep 1
}

sql() {
	"$bin/psql" -XqAt -v ON_ERROR_STOP=1 "$@"
}

as_admin() {
	export PGHOST=127.0.0.1 PGPORT="$port" PGUSER=$admin PGDATABASE=template1 PGCLIENTENCODING=UTF8
}

# Prints the folder of the newest server that the image has.
find_programs() {
	for server in /usr/lib/postgresql/*/bin/postgres /usr/libexec/postgresql*/postgres \
		/usr/pgsql-*/bin/postgres /usr/local/pgsql/bin/postgres "$(command -v postgres)"; do
		[ -x "$server" ] || continue
		server=$(readlink -f "$server")
		echo "$("$server" -V | sed 's/^[^0-9]*\([0-9]*\).*/\1/') ${server%/*}"
	done | sort -n | tail -n 1
}

# SIDE LINE: sets `value` to that line of the server's postmaster.pid.
pid_line() {
	value='' left=$2
	[ -r "$home/$1/postmaster.pid" ] || return 0
	while [ "$left" -gt 0 ] && read -r value; do
		left=$((left - 1))
	done <"$home/$1/postmaster.pid"
}

# SIDE PID. Its number alone may be another process's by now.
belongs() {
	# shellcheck disable=SC3013 # every sh has -ef
	[ "/proc/$2/cwd" -ef "$home/$1" ]
}

is_running() {
	pid_line "$1" 1
	pid=$value
	[ -n "$pid" ] && belongs "$1" "$pid"
}

# What is left of a server that was killed would keep a new one from starting.
clear_away() {
	[ -e "$home/$1/postmaster.pid" ] || return 0
	for process in /proc/[0-9]*; do
		if belongs "$1" "${process#/proc/}"; then
			kill -KILL "${process#/proc/}" 2>/dev/null || true
			while belongs "$1" "${process#/proc/}"; do pause; done
		fi
	done
	rm -f "$home/$1/postmaster.pid"
	[ "$1" = reference ] || rm -f "$sockets/.s.PGSQL.$port.lock"
}

# SIDE OPTION...: returns once it is ready. ALTER SYSTEM cannot change what is set here.
launch() {
	side=$1
	shift
	clear_away "$side"
	setsid "$bin/postgres" -D "$home/$side" -c "hba_file=$home/pg_hba.conf" -c wal_keep_size=512MB "$@" \
		</dev/null >"$home/$side.log" 2>&1 &
	while pid_line "$side" 8 && [ "$value" != ready ]; do
		kill -0 $! 2>/dev/null || return 1
		pause
	done
}

last_words() {
	fail "the server did not start: $(tail -n 6 "$home/$1.log")"
}

# SIDE [TRIES]: cleanly, unless that takes more pauses than TRIES.
stop() {
	is_running "$1" || return 0
	kill -CONT "$pid"
	kill -INT "$pid"
	tries=${2:--1}
	while belongs "$1" "$pid" && [ "$tries" -ne 0 ]; do
		tries=$((tries - 1))
		pause
	done
	clear_away "$1"
}

# SIDE: runs the SQL on stdin with no server about.
alone() {
	"$bin/postgres" --single -D "$home/$1" template1 >"$home/$1.log" 2>&1
}

# SIDE: recovers from a crash but keeps the unlogged tables, which recovery knows by their init forks.
recover_whole() {
	clear_away "$1"
	find "$home/$1/base" -name '*_init' -exec sh -c 'for f; do mv "$f" "$f.hidden"; done' sh {} +
	alone "$1" </dev/null || true
	find "$home/$1/base" -name '*_init.hidden' -exec sh -c 'for f; do mv "$f" "${f%.*}"; done' sh {} +
}

start_branch() {
	if is_running branch; then return; fi
	if [ -e "$home/flushed" ] && [ -z "$(find "$home/branch/pg_wal" -type f -newer "$home/flushed")" ]; then
		recover_whole branch
	fi
	launch branch -p "$port" -h '*' -k $sockets || last_words branch
}

# Sets `value` to its port, which lies above those that the kernel hands out.
start_reference() {
	if [ -e "$home/reference/postmaster.pid" ] && ! is_running reference; then recover_whole reference; fi
	for spare in 61432 61543 61654 61765 61876 61987 62098 62209; do
		if is_running reference ||
			launch reference -p $spare -h 127.0.0.1 -k '' -c autovacuum=off -c shared_buffers=16MB; then
			pid_line reference 4
			return
		fi
	done
	last_words reference
}

make_cluster() {
	"$bin/initdb" -D "$home/branch" -U $admin -A trust -E UTF8 --no-sync "$@" >/dev/null
}

# USER PASSWORD DATABASE...
create() {
	found=$(find_programs)
	[ -n "$found" ] || fail "the image has no PostgreSQL server; add its package (postgresql) to the image"
	[ "${found%% *}" -ge 13 ] || fail "the image has PostgreSQL ${found%% *}; use an image with 13 or later"
	ln -s "${found#* }" "$bin"
	make_cluster --locale=C.UTF-8 2>/dev/null || make_cluster --locale=C
	printf '%s\n' 'local all all trust' 'host all all all trust' 'local replication all trust' \
		'host replication all all trust' >"$home/pg_hba.conf"
	# A commit still reaches the kernel, so it outlives the server.
	printf '%s\n' 'fsync = off' 'full_page_writes = off' 'wal_level = minimal' 'max_wal_senders = 0' \
		'wal_init_zero = off' 'wal_recycle = off' 'max_wal_size = 512MB' 'checkpoint_timeout = 1d' \
		'checkpoint_flush_after = 0' 'bgwriter_flush_after = 0' "timezone = 'UTC'" >>"$home/branch/postgresql.conf"
	start_branch
	as_admin
	owner=$1
	sql -v "owner=$1" -v "password=$2" <<-'END'
		SELECT format('CREATE ROLE %I SUPERUSER CREATEDB CREATEROLE REPLICATION BYPASSRLS LOGIN PASSWORD %L',
			name, :'password')
		FROM (SELECT 'postgres' UNION SELECT :'owner' EXCEPT SELECT current_user) AS roles (name) \gexec
		ALTER DATABASE postgres OWNER TO :"owner";
	END
	shift 2
	for database; do
		sql -v "owner=$owner" -v "name=$database" <<-'END'
			SELECT format('CREATE DATABASE %I OWNER %I', :'name', :'owner')
			WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = :'name') \gexec
		END
	done
}

# FILE OFFSET COUNT: those bytes in hex.
magic() {
	od -An -tx1 -j "$2" -N "$3" "$1" 2>/dev/null | tr -d ' \n'
}

restore() {
	"$bin/pg_restore" --exit-on-error --no-owner --no-privileges --no-tablespaces -d postgresql:// "$1"
}

# By its content, whatever its name.
load_data() {
	case $(magic "$1" 0 5) in
	1f8b*) unpack=gzip ;;
	fd377a585a) unpack=xz ;;
	28b52ffd*) unpack=zstd ;;
	425a683?31) unpack=bzip2 ;;
	*) unpack='' ;;
	esac
	if [ -n "$unpack" ]; then
		$unpack -dc <"$1" >"$scratch/seed"
		set -- "$scratch/seed"
	fi
	if [ "$(magic "$1" 0 5)" = 5047444d50 ] || [ "$(magic "$1" 0 8)" = 746f632e64617400 ]; then
		restore "$1"
	else
		# psql would roll back in silence. The two times are the same only in a transaction's first statement.
		sql -f "$1" -c '\set AUTOCOMMIT on' -c "DO 'BEGIN IF pg_catalog.now() <> pg_catalog.statement_timestamp() THEN
			RAISE ''it leaves a transaction open; end each BEGIN with a COMMIT''; END IF; END'" >/dev/null
	fi
}

# As in the official image, one that is not executable is read by a shell that has docker_process_sql.
run_script() {
	if [ -x "$1" ]; then
		"$1"
	else
		# shellcheck disable=SC2016 # for the inner shell
		"$(command -v bash || echo sh)" -ec 'docker_process_sql() { psql -X -v ON_ERROR_STOP=1 "$@"; }; . "$0"' "$1"
	fi
}

load() {
	if [ -f "$1/toc.dat" ]; then
		restore "$1"
	elif [ -d "$1" ]; then
		for file in "$1"/*; do
			case $file in
			*.sh | *.sql | *.sql.gz | *.sql.xz | *.sql.zst | *.sql.bz2 | *.dump) load "$file" ;;
			esac
		done
	elif [ ! -e "$1" ]; then
		fail "the sandbox has no such file; if git ignores it, name it in the setting \`include\`"
	elif [ "${1%.sh}" != "$1" ]; then
		run_script "$1"
	else
		load_data "$1"
	fi
}

# PATH, or nothing for stdin. The variables name the database.
seed() {
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	export PATH="$bin:$PATH" PGCLIENTENCODING=UTF8
	if [ $# -eq 0 ]; then
		cat >"$scratch/import"
		load_data "$scratch/import"
	else
		load "./$1"
	fi
}

# Frozen rows are never written again by a reader, so what a run only reads stays shared and out of the WAL.
settle() {
	start_branch
	as_admin
	[ -z "$(find "$home/branch/pg_tblspc" -type l)" ] ||
		fail "a tablespace lies outside the data that is branched; leave CREATE TABLESPACE out of the set-up"
	export PGOPTIONS='-c statement_timeout=0 -c default_transaction_read_only=off'
	sql -c "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()" >/dev/null
	"$bin/vacuumdb" --all --quiet --analyze-only
	"$bin/vacuumdb" --all --quiet --freeze
	# These alone can change with no trace in the WAL.
	silent=$(sql -c 'SELECT datname FROM pg_database WHERE datallowconn' | while IFS= read -r name; do
		PGDATABASE=$name sql -c "SELECT 1 FROM pg_class WHERE relkind = 'S' AND relpersistence = 'u' LIMIT 1"
	done)
	stop branch
	"$bin/pg_resetwal" "$home/branch" >/dev/null
	cp -a "$home/branch" "$home/reference"
	start_reference
	position=$(PGPORT=$value sql -c 'SELECT pg_current_wal_insert_lsn()')
	stop reference
	printf '%s\n' "wks.reference = '$position'" "wks.silent = '${silent:+yes}'" >>"$home/branch/postgresql.conf"
}

case $step in
prepare)
	mkdir -p "$home" $sockets
	chmod 1777 $sockets
	[ "$(id -u)" -ne 0 ] || chown "$1" "$home"
	;;
create) create "$@" ;;
seed) seed "$@" ;;
settle) settle ;;
start) start_branch ;;
reference)
	start_reference
	echo "$value"
	;;
revive)
	stop branch 1000
	clear_away branch
	printf '%s\n' 'SET default_transaction_read_only = off' "ALTER ROLE $admin SUPERUSER LOGIN" | alone branch || true
	start_branch
	;;
unlogged) find "$home/branch/base" -name '*_init' | head -n 1 ;;
flushed)
	touch "$home/flushed"
	pause # so that whatever is written next has a later time
	;;
not-flushed) rm -f "$home/flushed" ;;
wal) exec "$bin/pg_waldump" -p "$home/branch/pg_wal" -s "$1" -e "$2" ;;
esac
