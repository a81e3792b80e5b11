#!/bin/sh
# ENGINE TOOLS: loads ~/copy, runs ~/script over it, and writes a new dump to stdout. Being new, the dump holds no
# old value in a free page.
set -eu
cd "$HOME"
exec 3>&1 >/dev/null

fail() {
	echo "$1: $(tail -c 1000 said)" >&2
	exit 1
}

mask_postgres() {
	for bin in /usr/lib/postgresql/*/bin; do PATH=$bin:$PATH; done
	export PGHOST="$HOME" PGUSER=postgres PGDATABASE=postgres
	initdb -D data -U postgres -A trust -E UTF8 --locale=C.UTF-8 --no-sync >said 2>&1 || fail "initdb failed"
	pg_ctl -D data -l log -w -t 600 start -o "-h '' -k $HOME -F -c max_locks_per_transaction=1024" 3>&- || {
		cp log said
		fail "the server did not start"
	}
	if [ "$(head -c 5 copy)" = PGDMP ] || [ "$(head -c 7 copy)" = toc.dat ]; then
		pg_restore -e -O -x --no-tablespaces --no-subscriptions -d postgres copy
	else
		psql -Xq -v ON_ERROR_STOP=1 -f copy
	fi 2>said || fail "the copy did not load"
	# A transaction that the script leaves open must not be rolled back in silence.
	psql -Xq -v ON_ERROR_STOP=1 -f script -c COMMIT 2>said || fail "the script failed"
	pg_dump -O -x --no-subscriptions >&3
}

redis() {
	redis-cli -e -s "$HOME/socket" "$@"
}

mask_redis() {
	redis-server --port 0 --unixsocket "$HOME/socket" --dir "$HOME" --dbfilename copy --save '' \
		--databases 1024 >said 2>&1 3>&- &
	until [ "$(redis ping 2>&1)" = PONG ]; do
		kill -0 $! 2>/dev/null || fail "the copy did not load"
		sleep 0.05
	done
	redis config resetstat
	{ sed 's/\r$//; /^[[:space:]]*\(#\|$\)/d' script && echo "ECHO wks-end"; } | redis >said 2>&1 ||
		fail "the script failed"
	# redis-cli goes on after a line that it cannot split, and after an error within EXEC.
	if grep -aq '^Invalid argument(s)' said; then
		echo "check its quotes" >said
		fail "the script has a line that is no command"
	fi
	if [ "$(tail -n 1 said)" != wks-end ]; then
		echo "add EXEC" >said
		fail "the script leaves a MULTI open"
	fi
	if redis info errorstats | grep '^errorstat_' >said; then fail "the script failed"; fi
	redis save
	cat copy >&3
}

# A full-text index keeps the words of rows that were changed or deleted. FTS5 has a table NAME_idx, and FTS3 and
# FTS4 have NAME_segdir.
rebuild_indexes() {
	sqlite3 -bail "$1" >rebuild 2>said <<-'END' || fail "cannot list the full-text tables"
		SELECT printf('.once current%s.print %s%sINSERT INTO "%w"("%w") VALUES (''rebuild'');',
			char(10), rowid, char(10), name, name)
		FROM sqlite_master AS t WHERE sql LIKE 'CREATE VIRTUAL TABLE%fts%' AND EXISTS
			(SELECT 1 FROM sqlite_master WHERE name COLLATE NOCASE IN (t.name || '_idx', t.name || '_segdir'));
	END
	sqlite3 -bail "$1" <rebuild 2>said && return
	name=$(sqlite3 "$1" "SELECT name FROM sqlite_master WHERE rowid = $(cat current)")
	why="is contentless or cannot be rebuilt, so its index would keep the unmasked words"
	fail "the full-text table $name $why; drop it in the script"
}

mask_sqlite() {
	if [ "$(head -c 15 copy)" = "SQLite format 3" ]; then
		mv copy data
	else
		sqlite3 -bail data <copy 2>said || fail "the copy did not load"
	fi
	sqlite3 -bail data '.read script' "VACUUM INTO 'changed'" 2>said || fail "the script failed"
	[ -s changed ] || fail "the script quit before its end"
	rm data
	rebuild_indexes changed
	sqlite3 -bail changed "VACUUM INTO 'masked'"
	cat masked >&3
}

mask_duckdb() {
	if [ "$(head -c 12 copy | tail -c 4)" = DUCK ]; then
		mv copy data.duckdb
	else
		duckdb -bail data.duckdb <copy 2>said || fail "the copy did not load"
	fi
	# CHECKPOINT fails in a transaction that has changed something.
	printf ';\nCHECKPOINT;\n' >>script
	duckdb -bail data.duckdb <script 2>said || fail "the script failed"
	duckdb -bail data.duckdb "ATTACH 'masked.duckdb' AS masked; COPY FROM DATABASE data TO masked"
	cat masked.duckdb >&3
}

PATH=$2:$PATH
"mask_$1"
