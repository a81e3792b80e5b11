"""What the tests of SQLite and DuckDB files share."""

import random
from typing import Any

TEXTS = ["NULL", "''", "'a'", "'A'", "'a '", "'1'", "'it''s'", "'é\U0001f600'", "'two\nlines;\n.quit'", "'NULL'"]


class Branches:
    """Runs SQL on fresh branches. `client` is a shell line that runs its stdin, and `dump` prints all."""

    def __init__(self, wks, client: str, dump: str):
        self.wks, self.client, self.dump = wks, client, dump

    def diff(self) -> dict[str, Any]:
        """The last run's only database, or {} if nothing changed."""
        services = self.wks("db", "diff", "--json").json()["services"]
        if not services:
            return {}
        assert services[0]["problems"] == []
        (database,) = services[0]["databases"]
        return database

    def run(self, sql: str) -> dict[str, Any]:
        self.wks.sh(self.client, input=sql)
        return self.diff()

    def replay(self, sql: str) -> dict[str, Any]:
        """Like run(), and checks that the script does the same to a fresh branch."""
        line = f"{self.client} >/dev/null; {self.dump}"
        wanted = self.wks.sh(line, input=sql).stdout
        database = self.diff()
        script = self.wks("db", "diff", "--sql").stdout
        result = self.wks.sh(line, input=script, status=None)
        assert result.returncode == 0, result.err
        assert sorted(result.stdout.splitlines()) == sorted(wanted.splitlines()), sql
        return database


def rows(database: dict[str, Any], table: str) -> list[tuple[Any, Any]]:
    (found,) = (t for t in database["tables"] if t["name"] == table)

    def side(row, name):
        return row.get(name) and (row.get("key") or {}) | row[name]

    return [(side(row, "old"), side(row, "new")) for row in found["rows"]]


def counts(database: dict[str, Any]) -> dict[str, tuple[int, int, int]]:
    return {t["name"]: (t["inserted"], t["updated"], t["deleted"]) for t in database["tables"]}


def schema(database: dict[str, Any]) -> set[tuple[str, str, str]]:
    return {(part["change"], part["kind"], part["name"]) for part in database["schema"]}


def workload(seed: int, values: list[str], once: list[str]) -> str:
    """Random changes to the tables keyed(id, v, w) and bag(a, b), with some of `once` among them."""
    dice = random.Random(seed)

    def statement() -> str:
        key, value, other = dice.randrange(12), dice.choice(values), dice.choice(values)
        return dice.choice(
            [
                f"DELETE FROM keyed WHERE id = {key}; INSERT INTO keyed (id, v, w) VALUES ({key}, {value}, {other})",
                f"UPDATE keyed SET v = {value} WHERE id % 4 = {key % 4}",
                f"UPDATE keyed SET id = (SELECT max(id) + 20 FROM keyed), w = {other} WHERE id = {key}",
                f"DELETE FROM keyed WHERE id = {key}",
                f"INSERT INTO bag (a, b) VALUES ({value}, {other}), ({value}, {other})",
                f"UPDATE bag SET b = {other} WHERE rowid % 5 = {key % 5}",
                f"DELETE FROM bag WHERE rowid = {key}",
                "BEGIN; DELETE FROM keyed; DELETE FROM bag; ROLLBACK",
                "VACUUM",
            ]
        )

    statements = [statement() for _ in range(25)] + dice.sample(once, dice.randrange(5))
    dice.shuffle(statements)
    return "".join(f"{text};\n" for text in statements)
