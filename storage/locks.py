"""Work that only one process at a time may do on a database."""

from __future__ import annotations

from contextlib import AbstractContextManager

from filelock import Timeout

from nextopen.storage.database import Database
from nextopen.storage.format import explained
from nextopen.support.errors import StorageError

Held = AbstractContextManager[object]  # A lock that has been taken. Use it in a `with` statement at once.


def paper_lock(database: Database) -> Held:
    """Only the holder of this lock changes a stored market, or books an account."""
    return _taken(database, "paper", 3600, f"another `paper run` has been busy with {database.path} for an hour")


def mirror_lock(database: Database, run_id: int, run: str) -> Held:
    """Each mirror has its own lock, so that no booking ever waits for a broker."""
    return _taken(database, f"mirror-{run_id}", 10, f"another process is busy with the mirror of {run}")


def sweep_lock(database: Database, name: str, fingerprint: str) -> Held:
    """Two copies of a sweep would both run its missing points. A killed one's workers hold this a moment longer."""
    busy = f"the sweep {name} is running in another process: wait for it, or stop it"
    return _taken(database, f"sweep-{fingerprint}", 1, busy)


def _taken(database: Database, name: str, seconds_to_wait: float, busy: str) -> Held:
    with explained(str(database.path)):
        try:
            return database.lock(name).acquire(seconds_to_wait)
        except Timeout:
            raise StorageError(busy) from None
