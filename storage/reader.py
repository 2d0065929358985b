"""Read-only access. It loads nothing heavy, so `nextopen sql` starts at once."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nextopen.storage import format
from nextopen.storage.aggregates import add_aggregates
from nextopen.storage.format import explained, require_file, stored_version
from nextopen.support.errors import StorageError

Parameters = Sequence[Any] | Mapping[str, Any]
NEED_PRICES = ("prices", "holdings", "daily_pnl", "trades")
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "integrity_check", "quick_check")


@contextmanager
def reading(path: Path | str) -> Iterator[sqlite3.Connection]:
    """A connection that sees the database as it was at one moment, and cannot change it."""
    path = Path(path)
    require_file(path)
    with explained(path), closing(connect(path)) as connection:
        connection.execute("BEGIN")
        prepare(connection, path)
        yield connection


def prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Refuse a file that is not ours, and give one in an older format today's views."""
    if not (version := stored_version(connection, path)):
        raise StorageError(f"{path} has no runs yet")
    if version < format.DATABASE.version:
        from nextopen.storage.upgrading import present_as_current

        present_as_current(connection)


def connect(path: Path) -> sqlite3.Connection:
    """A connection that cannot write to the file."""
    uri = f"{path.resolve().as_uri()}?mode=ro"
    connection = sqlite3.connect(uri, timeout=format.WAIT_SECONDS, isolation_level=None, uri=True)
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.OperationalError as error:
        connection.close()
        unwritable = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)
        if not unwritable or Path(f"{path.resolve()}-wal").exists():
            raise
        # An archive in a read-only folder, where WAL's side files cannot be made. With no log, the file is whole.
        connection = sqlite3.connect(f"{uri}&immutable=1", isolation_level=None, uri=True)
    return connection


@contextmanager
def guarded(
    connection: sqlite3.Connection, query: str, parameters: Parameters, warn: Callable[[str], None]
) -> Iterator[sqlite3.Cursor]:
    """Run a user's SQL. `mode=ro` alone would let ATTACH and VACUUM INTO write files.

    `warn` is told if the query needs prices that some of the runs it may be about do not have.
    """
    used: set[str | None] = set()

    def authorize(action: int, subject: str | None, *rest: str | None) -> int:
        used.add(rest[-1])  # The view through which a table is read.
        describes = action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _DESCRIBING
        return sqlite3.SQLITE_OK if action in _READING or describes else sqlite3.SQLITE_DENY

    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    # Loading these for the first time looks like a change of schema to an authorizer.
    for function in ("json_each('1')", "json_tree('1')", "pragma_table_info('')", "pragma_index_list('')"):
        connection.execute(f"SELECT 1 FROM {function} LIMIT 0")
    add_aggregates(connection)
    connection.set_authorizer(authorize)
    connection.set_progress_handler(lambda: 0, 1_000_000)  # This gives Python the chance to see Ctrl-C.
    try:
        cursor = connection.execute(query, parameters)
        if not used.isdisjoint(NEED_PRICES):
            _check_prices(connection, query, parameters, warn)
        yield cursor
    except (sqlite3.Error, OverflowError) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY) or "cannot modify" in str(error):
            raise StorageError("only queries that read are allowed: the database is read-only here") from None
        if "user-defined aggregate" in str(error):
            raise StorageError("the query failed: median and stddev take finite numbers, not text") from None
        raise StorageError(f"the query failed: {error}") from None
    finally:
        connection.set_authorizer(None)


def _check_prices(
    connection: sqlite3.Connection, query: str, parameters: Parameters, warn: Callable[[str], None]
) -> None:
    """A query is taken to be about the runs that it names or, if it names none, about all."""
    has_prices = dict(connection.execute("SELECT run, has_prices FROM runs"))
    texts = {text.replace("''", "'") for text in re.findall("'((?:[^']|'')*)'", query)}
    texts |= set(map(str, parameters.values() if isinstance(parameters, Mapping) else parameters))
    named = [run for run in has_prices if run in texts]
    if lacking := [run for run in named or has_prices if not has_prices[run]]:
        if not any(has_prices.values()):
            raise StorageError(without_prices(lacking))
        warn(without_prices(lacking))


def without_prices(runs: Sequence[str]) -> str:
    names = ", ".join(runs[:3]) + (f" and {len(runs) - 3:,} more" if len(runs) > 3 else "")
    return (
        f"no prices, holdings, daily_pnl or trades are stored for {names}. Runs with keep=equity and runs from "
        "Nextopen 0.1 have none: replay them again to get these"
    )
