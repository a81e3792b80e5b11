#!/bin/sh
# Runs in the guest: sh -c THIS sh STEP ENGINE HOME WORKSPACE FILE [ARGUMENT...]
# HOME is the service's folder on the data volume, and FILE the database that the run uses.
set -eu
step=$1 engine=$2 home=$3 workspace=$4 file=$5
shift 5
reference=$home/reference/db
wal=-wal
[ "$engine" = sqlite ] || wal=.wal

python_client='
import sys, duckdb
db = duckdb.connect(sys.argv[1])
def run(text):
    for statement in db.extract_statements(text):
        db.execute(statement)
        while db.description and (rows := db.fetchmany(1000)):
            for row in rows:
                print(*row, sep="|")
try:
    run(sys.stdin.buffer.read().decode("utf-8-sig"))
except duckdb.Error as error:
    sys.exit(str(error))
finally:
    db.close()
'
node_client='
const [workspace, path] = process.argv.slice(1);
const { DuckDBInstance } = require("module").createRequire(workspace + "/")("@duckdb/node-api");
const print = (text) => new Promise((done) => process.stdout.write(text, done));
async function run(connection, text) {
  const statements = await connection.extractStatements(text + "\n;SELECT 1 LIMIT 0");
  for (let i = 0; i < statements.count; i++) {
    const result = await (await statements.prepare(i)).stream();
    for (let chunk; (chunk = await result.fetchChunk()) && chunk.rowCount; )
      await print(chunk.getRows().map((row) => row.join("|") + "\n").join(""));
  }
}
(async () => {
  const pieces = [];
  for await (const piece of process.stdin) pieces.push(piece);
  const db = await DuckDBInstance.create(path), connection = await db.connect();
  await run(connection, Buffer.concat(pieces).toString().replace(/^\ufeff/, ""));
  connection.closeSync();
  db.closeSync();
})().catch((error) => { console.error(error.message); process.exit(1); });
'

has() {
	command -v "$1" >/dev/null
}

find_client() {
	client=$engine
	[ "$engine" = duckdb ] || client=sqlite3
	if has "$client"; then
		return
	elif [ "$engine" = sqlite ]; then
		echo 'the image has no sqlite3; install it there, or name it in the setting "tools"' >&2
		exit 69
	fi
	for client in "$workspace/.venv/bin/python" "$workspace/venv/bin/python" python3; do
		if has "$client" && "$client" -c 'from duckdb import connect' 2>/dev/null; then
			return
		fi
	done
	client=node
	if has node && node -e 'require("module").createRequire(process.argv[1] + "/").resolve("@duckdb/node-api")' \
		"$workspace" 2>/dev/null; then
		return
	fi
	echo 'the sandbox has no DuckDB: add "duckdb" to the setting "tools", or have the set-up install' \
		'the Python package duckdb or the npm package @duckdb/node-api' >&2
	exit 69
}

# Runs the SQL of stdin on a database.
sql() {
	case $client in
	sqlite3) sqlite3 -batch -bail -init /dev/null -cmd 'PRAGMA synchronous = OFF' "$1" ;;
	duckdb) duckdb -batch -bail -init /dev/null -list -noheader "$1" ;;
	node) node -e "$node_client" "$workspace" "$1" ;;
	*) "$client" -c "$python_client" "$1" ;;
	esac
}

remove() {
	rm -f "$1" "$1$wal" "$1-shm" "$1-journal"
}

is_database() {
	case $(head -c 15 "$1" | tr -cd 'A-Za-z ') in
	"SQLite format ") [ "$engine" = sqlite ] ;;
	*DUCK*) [ "$engine" = duckdb ] && [ "$(head -c 12 "$1" | tail -c 4)" = DUCK ] ;;
	*) false ;;
	esac
}

# A client rolls back in silence what is still open at the end, as in a dump that was cut short. One more
# BEGIN makes that an error.
load_sql() {
	exec 3<"$1"
	words=$({ cat <&3 && printf '\n;\nBEGIN;\nCOMMIT;\n'; } | sql "$file" 2>&1 >/dev/null) && return
	case $words in
	*'transaction within a transaction'*) words='it leaves a transaction open; end each BEGIN with a COMMIT' ;;
	esac
	printf '%s\n' "$words" >&2
	exit 1
}

load() {
	if ! is_database "$1"; then
		find_client
		load_sql "$1"
	elif [ -s "$file" ]; then
		echo 'a database file can only be the first of the seeds' >&2
		exit 1
	else
		cat "$1" >"$file"
		[ ! -s "$1$wal" ] || cat "$1$wal" >"$file$wal"
	fi
}

has_log() {
	[ -s "$file$wal" ] || [ -s "$file-journal" ]
}

# The file's mtime is set to before that of any write, so whole seconds tell. Its ctime cannot be put back.
stamp() {
	stat -L -c '%s %Y %z' "$file"
}

# The stamp only saves reading the file.
is_untouched() {
	[ -f "$file" ] && ! has_log &&
		{ [ "$(stamp 2>&1)" = "$(cat "$reference.stamp" 2>/dev/null)" ] || cmp -s "$file" "$reference"; }
}

copy() {
	remove db
	for suffix in "" "$wal" -journal; do
		[ ! -f "$file$suffix" ] || cat "$file$suffix" >"db$suffix" || [ ! -e "$file$suffix" ] || return
	done
}

# A log may have grown meanwhile: any beginning of it is a state that the database has had.
is_steady() {
	cmp -s "$file" db && { [ ! -s db-journal ] || cmp -s "$file-journal" db-journal; } &&
		[ "$(head -c 32 "$file$wal" 2>/dev/null | od)" = "$(head -c 32 "db$wal" 2>/dev/null | od)" ]
}

# The diff reads a copy, as if after a crash. So it takes no lock, and waits for none.
snapshot() {
	mkdir "$1"
	cd "$1"
	tries=30
	until copy && is_steady; do
		tries=$((tries - 1))
		if [ $tries = 0 ]; then
			echo 'the file could not be copied between two writes; ask again' >&2
			exit 1
		fi
	done
	ln -s "$reference" reference
}

case $step in
prepare)
	mkdir -p "$home/reference" "$home/branch"
	chmod 755 "$home" "$home/reference"
	chmod 1777 "$home/branch"
	;;
begin)
	mkdir -p "${file%/*}"
	[ "$1" = keep ] || remove "$file"
	;;
seed)
	if [ ! -f "$1" ]; then
		echo 'it is not in the sandbox; if git ignores it, add it to the setting "include"' >&2
		exit 1
	fi
	load "$1"
	;;
import)
	trap 'rm -f "$home/branch/import"' EXIT
	cat >"$home/branch/import"
	load "$home/branch/import"
	;;
settle)
	find_client
	mkdir -p "${file%/*}"
	[ -s "$file" ] || remove "$file"
	sql "$file" >/dev/null
	touch -d "@$(($(date +%s) - 3))" "$file"
	;;
keep)
	cp "$file" "$reference"
	touch -r "$file" "$reference"
	stamp >"$reference.stamp" 2>/dev/null || :
	chmod 444 "$reference" "$reference.stamp"
	;;
restore)
	is_untouched && exit
	mkdir -p "${file%/*}"
	remove "$file"
	cat "$reference" >"$file"
	touch -r "$reference" "$file"
	;;
same)
	is_untouched || { has_log && cmp -s "$file" "$reference"; }
	;;
look)
	if [ ! -f "$file" ]; then
		mkdir "$1"
		ln -s "$reference" "$1/reference"
		echo gone
	elif is_untouched; then
		echo same
	else
		snapshot "$1"
		[ -s db ] && echo copied || echo empty
	fi
	;;
query)
	cd "$1"
	find_client
	sql :memory:
	;;
tidy)
	rm -rf "$1"
	;;
shell)
	find_client
	case $client in
	sqlite3 | duckdb) exec "$client" "$file" "$@" ;;
	esac
	[ $# = 0 ] || { echo 'There is no duckdb program here to take arguments. Give the SQL as input.' >&2 && exit 2; }
	[ ! -t 0 ] || echo 'There is no duckdb program here. Type SQL, then Ctrl-D to run it.' >&2
	sql "$file"
	;;
esac
