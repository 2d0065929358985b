"""How a Nextopen database is recognised, and what SQLite's errors mean. Free of SQLAlchemy, which is slow to load."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nextopen.storage.migrations import database_2
from nextopen.support.errors import StorageError
from nextopen.support.versions import Format

APPLICATION_ID = 0x4E584F50  # "NXOP"
DATABASE = Format[sqlite3.Connection]([database_2.migrate], StorageError)
DEFAULT_PATH = Path("nextopen.db")
WAIT_SECONDS = 30.0  # How long to wait for another program to let go of the database.

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another program. Close it, or end its transaction, and try again",
    sqlite3.SQLITE_FULL: "cannot grow, as the disk is full. What was committed is safe",
    sqlite3.SQLITE_IOERR: "cannot be read or written: is the disk full? What was committed is safe",
    sqlite3.SQLITE_READONLY: "is read-only, or its folder is",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check that it is a file, and that you may write to its folder",
    sqlite3.SQLITE_NOTADB: "is not a database. Choose another file with --db",
    sqlite3.SQLITE_CORRUPT: "is damaged",
}


def stored_version(connection: sqlite3.Connection, path: Path | str) -> int:
    """The format's version, or 0 for an empty file. Anything that we must not touch is refused."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID:
        if application or tables:
            raise StorageError(f"{path} is another program's database, not Nextopen's. Choose another file with --db")
        return 0
    return DATABASE.check(version, str(path))


def require_file(path: Path) -> None:
    if not path.is_file():
        raise StorageError(f"there is no database at {path.absolute()}. Name one with --db")


@contextmanager
def explained(path: Path | str) -> Iterator[None]:
    """Turn the failures of the file or the disk into messages."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror}. What was committed is safe") from None
    except Exception as error:
        code = getattr(getattr(error, "orig", error), "sqlite_errorcode", None)  # SQLAlchemy wraps the driver's
        if code is None or code & 0xFF not in _CAUSES:
            raise
        raise StorageError(f"{path} {_CAUSES[code & 0xFF]}") from None
