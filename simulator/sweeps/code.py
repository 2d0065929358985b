"""The code and files behind a sweep's agents: to tell whether they have changed, and to send them to a cluster."""

from __future__ import annotations

import hashlib
import json
import secrets
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from nextopen.agents.base import Agent
from nextopen.agents.config.recipes import files_of, recipe_of
from nextopen.provenance import checksum, refuse_stale_modules
from nextopen.support.errors import AgentError, NextopenError


class AgentCode:
    """The user's files behind some agents, and a digest that changes if the agents or their code do."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self.files: list[Path] = []
        self.not_portable: AgentError | None = None  # Why no other process could build these agents.
        try:
            recipes = [recipe_of(agent).hex() for agent in agents]
            self.files = sorted({file for agent in agents for file in files_of(agent)})
            refuse_stale_modules(self.files)
        except AgentError as error:
            # There is no telling whether such an agent has changed, so its sweep matches no earlier one.
            self.not_portable, self.digest = error, secrets.token_hex(8)
            return
        modules = {sys.modules[cls.__module__] for agent in agents for cls in type(agent).__mro__[:-1]}
        sources = {Path(file) for module in modules if (file := getattr(module, "__file__", None))}
        contents = sorted((file.name, checksum(file)) for file in {*self.files, *sources} if file.is_file())
        self.digest = hashlib.sha256(json.dumps([recipes, contents]).encode()).hexdigest()[:16]


class FileWatch:
    """Files that workers read from the disk as they go, and that must therefore stay as they are."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._stamps = {file: _stamp(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                raise NextopenError(f"{file} changed while the sweep ran. Restore it and repeat the command to resume")


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_mtime_ns, file.stat().st_size) if file.exists() else None
