"""Where an account's data and code are, also after its project folder has been moved or copied."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextopen.storage.accounts import AccountRecord
from nextopen.storage.provenance import EMBEDDED, stored_path
from nextopen.support.errors import NextopenError


@dataclass(frozen=True)
class Places:
    """The folder that the database was in when an account's paths were stored, and the one that it is in now."""

    then: Path
    now: Path

    @classmethod
    def of(cls, account: AccountRecord, db: Path | str) -> Places:
        now = Path(db).resolve().parent
        return cls(Path(account.home or now), now)

    def locate(self, path: str) -> Path:
        """A file is looked for in the same place relative to the database, and then where it used to be."""
        stored = self.then / path
        if self.then == self.now or stored.drive != self.then.drive:
            return stored
        moved = Path(os.path.normpath(self.now / os.path.relpath(stored, self.then)))
        return moved if moved.exists() or (not stored.exists() and stored.is_relative_to(self.then)) else stored

    def relocated(self, reference: str | None) -> str | None:
        """A stored reference to a user's class, which is JSON, with its paths as they are now."""
        if reference is None:
            return None
        parts = json.loads(reference)
        return json.dumps(parts | {key: str(self.locate(parts[key])) for key in ("file", "folder") if key in parts})


@dataclass(frozen=True)
class DataSource:
    """The files that an account reads each day, and the options to read them with, as JSON."""

    paths: tuple[str, ...]
    options: str

    @classmethod
    def given(cls, data: object, read: Any) -> DataSource:
        items: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
        if not all(isinstance(item, str | Path) for item in items):
            raise NextopenError(
                "a paper account reads its data anew each day, so it needs a folder or file, not frames"
            )
        return cls(tuple(map(stored_path, items)), json.dumps(dict(read or {}), sort_keys=True, default=str))

    @classmethod
    def of(cls, account: AccountRecord, db: Path | str) -> DataSource:
        stored, places = json.loads(account.source), Places.of(account, db)
        paths = (path if path == EMBEDDED else str(places.locate(path)) for path in stored["paths"])
        return cls(tuple(paths), json.dumps(stored["read"], sort_keys=True))

    def to_json(self) -> str:
        return json.dumps({"paths": self.paths, "read": json.loads(self.options)})

    def __str__(self) -> str:
        return ", ".join(self.paths)

    def with_options(self) -> str:
        """For a message: the paths, and how they are read."""
        options = ", ".join(f"{name}={value}" for name, value in json.loads(self.options).items())
        return f"{self} (read with {options})" if options else str(self)
