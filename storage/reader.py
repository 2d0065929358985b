"""Read-only access. It loads nothing heavy, so `nextopen sql` starts at once."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from nextopen.storage import format
from nextopen.storage.aggregates import add_aggregates
from nextopen.storage.format import explained, require_file, stored_version
from nextopen.support.errors import StorageError

Parameters = Sequence[Any] | Mapping[str, Any]
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_DESCRIBING = ("table_info", "table_xinfo", "table_list", "index_list", "index_info", "integrity_check", "quick_check")


@contextmanager
def reading(path: Path | str) -> Iterator[sqlite3.Connection]:
    """A connection that sees the database as it was at one moment, and cannot change it."""
    path = Path(path)
    require_file(path)
    with explained(path), closing(_connect(path)) as connection:
        connection.execute("BEGIN")
        if not (version := stored_version(connection, path)):
            raise StorageError(f"{path} has no runs yet")
        if version < format.DATABASE.version:
            from nextopen.storage.upgrading import present_as_current

            present_as_current(connection)
        yield connection


def _connect(path: Path) -> sqlite3.Connection:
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
def guarded(connection: sqlite3.Connection, query: str, parameters: Parameters = ()) -> Iterator[sqlite3.Cursor]:
    """Run a user's SQL. `mode=ro` alone would let ATTACH and VACUUM INTO write files."""
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    # Loading these for the first time looks like a change of schema to an authorizer.
    for function in ("json_each('1')", "json_tree('1')", "pragma_table_info('')", "pragma_index_list('')"):
        connection.execute(f"SELECT 1 FROM {function} LIMIT 0")
    add_aggregates(connection)
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(lambda: 0, 1_000_000)  # gives Python the chance to see Ctrl-C
    try:
        yield connection.execute(query, parameters)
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


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    describes = action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _DESCRIBING
    return sqlite3.SQLITE_OK if action in _READING or describes else sqlite3.SQLITE_DENY


def as_dicts(cursor: sqlite3.Cursor) -> list[dict[str, Any]]:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor]
