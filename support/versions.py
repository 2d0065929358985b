"""Stored formats carry a version, and reach today's through their migrations, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from nextopen.support.errors import NextopenError

Stored = TypeVar("Stored")


@dataclass(frozen=True)
class Format(Generic[Stored]):
    """One kind of stored thing. The first migration takes version 1 to 2, the next 2 to 3, and so on."""

    migrations: Sequence[Callable[[Stored], Stored]]
    error: type[NextopenError]

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def check(self, version: object, name: str) -> int:
        """Refuse a version that this release does not know. `name` is how the message refers to the thing."""
        if type(version) is not int or version < 1:
            raise self.error(f"{name} has the format {version!r}, which is not a version number")
        if version > self.version:
            raise self.error(
                f"{name} is in format {version}, from a newer Nextopen; this one reads up to {self.version}. Upgrade"
            )
        return version

    def upgrade(self, stored: Stored, version: object, name: str) -> Stored:
        """Apply the migrations that follow `version`."""
        for migrate in self.migrations[self.check(version, name) - 1 :]:
            stored = migrate(stored)
        return stored
