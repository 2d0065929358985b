"""A sweep described in a TOML file, as the arguments of `sweep`."""

from __future__ import annotations

import datetime
import re
import tomllib
from pathlib import Path
from typing import Any

import pydantic

from nextopen.agents.base import explain
from nextopen.storage.provenance import EMBEDDED
from nextopen.support.errors import NextopenError

_Date = str | datetime.date


class _File(pydantic.BaseModel):
    """The keys that a sweep's file may have."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True)

    data: str | None = None
    agent: str | list[str] | None = None
    grid: dict[str, Any] = {}
    seeds: int | list[int] | None = None
    windows: list[str | list[_Date]] | None = None
    start: _Date | None = None
    end: _Date | None = None
    name: str | None = None
    prior_trials: int | None = None
    settings: dict[str, Any] = {}
    read: dict[str, Any] = {}


def read_sweep_file(path: Path) -> dict[str, Any]:
    """The keys that the file gives. The files that it names are found from its own folder."""
    try:
        given = _File(**tomllib.loads(path.read_text(encoding="utf-8-sig"))).model_dump(exclude_unset=True)
    except OSError as error:
        raise NextopenError(f"{path}: {error.strerror}") from None
    except pydantic.ValidationError as error:
        raise NextopenError(f"{path}: {explain(error, _File)}") from None
    except ValueError as error:
        raise NextopenError(f"{path}: {error}") from None
    if given.get("data", EMBEDDED) != EMBEDDED:
        given["data"] = str(path.parent / Path(given["data"]).expanduser())
    if "agent" in given:
        specs = [given["agent"]] if isinstance(given["agent"], str) else given["agent"]
        given["agent"] = [_beside(path, spec) for spec in specs]
    if "grid" in given:
        grid = given["grid"]
        for prefix in ("agent", "settings"):  # TOML reads `agent.seed = ...` as a table.
            if isinstance(grid.get(prefix), dict):
                grid |= {f"{prefix}.{name}": values for name, values in grid.pop(prefix).items()}
    for table in (given.get("settings", {}), given.get("grid", {})):
        for name in {"deposits", "holdings", "settings.deposits", "settings.holdings"} & table.keys():
            table[name] = _tables_beside(path, table[name])
    return given


def _tables_beside(path: Path, value: Any) -> Any:
    """A schedule such as `500/monthly` names no file, and stays as it is."""
    if isinstance(value, list):
        return [_tables_beside(path, one) for one in value]
    is_file = isinstance(value, str) and (path.parent / value.partition(":")[0]).is_file()
    return str(path.parent / value) if is_file else value


def _beside(path: Path, spec: str) -> str:
    file = re.match(r"[^:]*\.(py|toml)(?=:|$)", spec)
    return str(path.parent / Path(file[0]).expanduser()) + spec[file.end() :] if file else spec
