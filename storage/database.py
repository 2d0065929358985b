"""A database open for writing: transactions that take turns, and the life of a run."""

from __future__ import annotations

import os
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from sqlalchemy import Connection, StaticPool, create_engine, event, select

from nextopen.storage import format, schema
from nextopen.storage.accounts import OPEN
from nextopen.storage.batches import Batch
from nextopen.storage.format import explained, require_file, stored_version
from nextopen.storage.prices import delete_unused_prices
from nextopen.storage.provenance import Provenance, delete_unused_sources, write_provenance
from nextopen.storage.runs import RUN_COLUMNS, RunRecord, unique_name
from nextopen.storage.upgrading import upgrade
from nextopen.storage.writer import BatchWriter, ReadyBatch
from nextopen.support.errors import StorageError

_DURABLE = ("synchronous = FULL", "fullfsync = ON")  # On macOS only `fullfsync` makes a commit reach the disk.
# Large pages take fills faster, but each of our many tables needs one, which a small database would notice.
SMALL_PAGE, LARGE_PAGE = 2**14, 2**16
FILLS_FOR_LARGE_PAGES = 500_000


class Database:
    """A database open for writing, in today's format. A path of None gives one in memory.

    Use it as a context manager, from one thread at a time.
    """

    def __init__(self, path: Path | str | None, create: bool = True, most_fills: float = 0) -> None:
        """`most_fills` is how many the caller may store. It decides the size of a new database's pages."""
        self._page_size = LARGE_PAGE if most_fills > FILLS_FOR_LARGE_PAGES else SMALL_PAGE
        self.path = None if path is None else Path(path).resolve()
        self._label = "the in-memory database" if path is None else str(path)
        self._writer = BatchWriter()
        self._token = secrets.token_hex(8)
        self._cleanup = ExitStack()
        if self.path and not create:
            require_file(self.path)
        try:
            with explained(self._label):
                self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        if self.path and self.path.exists() and not os.access(self.path, os.W_OK):
            raise StorageError(f"{self._label} is read-only")
        self.driver = sqlite3.connect(
            self.path or ":memory:",
            timeout=format.WAIT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        self._cleanup.callback(self.driver.close)
        stored_version(self.driver, self._label)  # Another program's file is refused before we touch it.
        self._engine = create_engine("sqlite://", creator=lambda: self.driver, poolclass=StaticPool)
        # IMMEDIATE: a transaction that reads and then writes would otherwise fail at once if another got in between.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        with self._turn():
            for pragma in (f"page_size = {self._page_size}", "journal_mode = WAL", "cache_size = -8000", *_DURABLE):
                self.driver.execute(f"PRAGMA {pragma}")
        with self.transaction() as connection:
            if (version := stored_version(self.driver, self._label)) < format.DATABASE.version:
                upgrade(connection, self.driver, version)
            self._mark_dead_runs(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def lock(self, name: str) -> FileLock:
        """A lock beside the database, which the system frees when its process dies."""
        return FileLock(self._file.with_name(self._file.name + "-locks") / name, thread_local=False)

    @property
    def _file(self) -> Path:
        assert self.path is not None
        return self.path

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Wait for our turn to write. SQLite's own waiting is unfair: a busy writer could keep another out for good.

        A process that is waiting holds the lock `next`, which the present writer needs before it can write again.
        """
        with ExitStack() as held:
            if self.path:
                try:
                    with self.lock("next").acquire(20 * format.WAIT_SECONDS, poll_interval=0.002):
                        held.enter_context(self.lock("write").acquire(20 * format.WAIT_SECONDS, poll_interval=0.002))
                except Timeout:
                    raise StorageError(f"{self._label} is locked by another Nextopen process that is stuck") from None
            yield

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """All or nothing, and on the disk when it ends. Keep it short: other writers wait."""
        try:
            with explained(self._label), self._turn(), self._engine.begin() as connection:
                yield connection
        except BaseException:
            self._writer = BatchWriter()  # What the old one remembers having written was rolled back.
            raise

    def checkpoint(self) -> None:
        """Move what is committed from SQLite's log to the file, which spares the writer that work.

        Unlike the other methods, this may run beside a transaction on another thread. If it fails, nothing is lost.
        """
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{self._file.as_uri()}?mode=rw", uri=True)) as helper:
            for pragma in (*_DURABLE, "wal_checkpoint(PASSIVE)"):
                helper.execute(f"PRAGMA {pragma}")

    def add_runs(self, connection: Connection, runs: Sequence[RunRecord]) -> list[tuple[int, str]]:
        """Insert rows of `runs`, numbering the names that are taken. Returns each one's id and name."""
        if self.path and not self._is_alive(self._token) and any(run.status == "running" for run in runs):
            self._cleanup.callback(self._delete_lock, self._token)
            self._cleanup.enter_context(self.lock(self._token))
        added = []
        for run in runs:
            column = schema.runs.c.run
            similar = select(column).where(column >= run.run, column < run.run + "$")  # "$" follows "#"
            name = unique_name(run.run, set(connection.scalars(similar)))
            values = {name: getattr(run, name) for name in RUN_COLUMNS}
            values |= {"id": None, "run": name, "writer": self._token if run.status == "running" else None}
            values["dataset_id"] = run.dataset_id or self._dataset_id(run)
            added.append((run_id := connection.execute(schema.runs.insert(), values).lastrowid, name))
            if run.provenance:
                self.write_provenance(run_id, run.first_day, run.provenance)
        return added

    def write_provenance(self, run_id: int, since: str, provenance: Provenance) -> None:
        write_provenance(self.driver, run_id, since, provenance, str(self.path.parent if self.path else ""))

    def _dataset_id(self, run: RunRecord) -> int:
        same = "SELECT id FROM dataset_rows WHERE fingerprint = ?"
        if found := self.driver.execute(same, [run.dataset_key]).fetchone():
            return int(found[0])
        add = "INSERT INTO dataset_rows (fingerprint, name) VALUES (?, ?)"
        return self.driver.execute(add, (run.dataset_key, run.dataset)).lastrowid or 0

    def write(self, connection: Connection, run_id: int, batch: Batch | ReadyBatch) -> None:
        self._writer.write(connection, run_id, ReadyBatch(batch) if isinstance(batch, Batch) else batch)

    def update_run(self, connection: Connection, run_id: int, **values: Any) -> None:
        connection.execute(schema.runs.update().where(schema.runs.c.id == run_id).values(values))

    def delete_runs(self, names: Sequence[str]) -> None:
        """All of them or none."""
        runs = schema.runs
        with self.transaction() as connection:
            for name in dict.fromkeys(names):
                run = connection.execute(
                    select(runs.c.id, runs.c.status, runs.c.mode).where(runs.c.run == name)
                ).first()
                if run is None:
                    raise StorageError(f"there is no run {name!r} in {self._label}")
                if run.status == "running":
                    raise StorageError(f"{name} is still running: wait for it to end first")
                if run.mode == "paper" and run.status in OPEN:
                    raise StorageError(f"{name} is still {run.status}: stop it with `nextopen paper stop` first")
                for table in schema.metadata.tables.values():
                    if "run_id" in table.c:
                        connection.execute(table.delete().where(table.c.run_id == run.id))
                connection.execute(runs.delete().where(runs.c.id == run.id))
            delete_unused_prices(self.driver)
            delete_unused_sources(self.driver)
            self._delete_unused_datasets()

    def _delete_unused_datasets(self) -> None:
        used = """WITH RECURSIVE used (id) AS (
                      SELECT dataset_id FROM runs
                      UNION SELECT origin_id FROM dataset_rows JOIN used USING (id) WHERE origin_id IS NOT NULL
                  ) SELECT id FROM used"""
        unused = self.driver.execute(
            f"SELECT 0 UNION SELECT id FROM dataset_rows EXCEPT SELECT * FROM ({used})"
        ).fetchall()
        for table in schema.metadata.tables.values():
            if "dataset_id" in table.c and table is not schema.runs:
                self.driver.executemany(f"DELETE FROM {table.name} WHERE dataset_id = ?", unused)
        self.driver.executemany("DELETE FROM dataset_rows WHERE id = ?", unused)

    def _mark_dead_runs(self, connection: Connection) -> None:
        runs = schema.runs
        running = runs.c.status == "running"
        for token in connection.scalars(select(runs.c.writer).where(running).distinct()).all():
            if not self._is_alive(token):
                values = {"status": "interrupted", "message": "its process ended before it finished"}
                connection.execute(runs.update().where(running, runs.c.writer == token).values(values))
                self._delete_lock(token)

    def _is_alive(self, token: str) -> bool:
        try:
            with self.lock(token).acquire(blocking=False):
                return False
        except Timeout:
            return True

    def _delete_lock(self, token: str) -> None:
        with suppress(OSError):
            Path(self.lock(token).lock_file).unlink()
