"""What made each run, in enough detail to repeat it. The stored source is only ever read, and never run."""

from __future__ import annotations

import json
import os
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

EMBEDDED = "synthetic"  # Given as the data, this names the market that needs no file.


def stored_path(data: str | Path) -> str:
    """The path of some data as it is recorded. A link such as `latest` is kept, as it may point elsewhere tomorrow."""
    is_embedded = isinstance(data, str) and data == EMBEDDED and not os.path.exists(data)
    return EMBEDDED if is_embedded else os.path.abspath(os.path.expanduser(data))


class SourceFile(NamedTuple):
    """One of the user's files, as it was when a run used it."""

    sha256: str
    text: str | None  # None for a file of data, of which only the checksum is kept.


@dataclass(frozen=True)
class Provenance:
    """A run's agent, code, data and libraries. Its settings and dates are in `runs`."""

    recipe: bytes | None  # None if no other process could build the agent.
    obstacle: str | None  # Why the run cannot be repeated, if it cannot.
    broker: str | None  # A reference to a user's broker, as JSON.
    data: str | None  # JSON: the `paths`, and the options to `read` them with. None for data given as frames.
    libraries: dict[str, str]
    files: dict[str, SourceFile] = field(default_factory=dict)  # By absolute path.


def write_provenance(driver: sqlite3.Connection, run_id: int, since: str, provenance: Provenance, home: str) -> None:
    """Record it from a date on, unless it is what the run has already. `home` is the database's folder."""
    if (history := read_provenance(driver, run_id)) and history[-1].provenance == provenance:
        return
    checksums = {path: file.sha256 for path, file in provenance.files.items()}
    row = provenance.recipe, provenance.obstacle, provenance.broker, provenance.data, json.dumps(provenance.libraries)
    driver.execute(
        "INSERT OR REPLACE INTO provenance_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (run_id, since, *row, json.dumps(checksums), home),
    )
    texts = [file for file in provenance.files.values() if file.text is not None]
    driver.executemany("INSERT OR IGNORE INTO source_rows VALUES (?, ?)", texts)


class StoredProvenance(NamedTuple):
    """A run's provenance from one date on. A replay has one; a paper account gets another with each change."""

    since: str
    home: str  # The folder that the database was in at the time.
    provenance: Provenance


def read_provenance(connection: sqlite3.Connection, run_id: int) -> list[StoredProvenance]:
    """Oldest first. A run of format 1 has none."""

    def source(sha256: str) -> SourceFile:
        return SourceFile(*connection.execute(text_query, [sha256]).fetchone())

    text_query = "SELECT ?1, (SELECT text FROM source_rows WHERE sha256 = ?1)"
    query = """SELECT since, home, recipe, obstacle, broker, data, libraries, files
               FROM provenance_rows WHERE run_id = ? ORDER BY since"""
    found = []
    for since, home, recipe, obstacle, broker, data, libraries, checksums in connection.execute(query, [run_id]):
        files = {path: source(sha256) for path, sha256 in json.loads(checksums).items()}
        provenance = Provenance(recipe, obstacle, broker, data, json.loads(libraries), files)
        found.append(StoredProvenance(since, home, provenance))
    return found


def delete_unused_sources(driver: sqlite3.Connection) -> None:
    used = "SELECT file.value FROM provenance_rows, json_each(files) file"
    driver.execute(f"DELETE FROM source_rows WHERE sha256 NOT IN ({used})")
