"""A dataset's `dataset.toml`: its format, its migrations, and the `About` that it holds."""

from __future__ import annotations

import re
import tomllib
from dataclasses import replace
from typing import Any, get_args

from nextopen.market.dataset import About, Basis
from nextopen.support.errors import DataError
from nextopen.support.versions import Format

MANIFEST = "dataset.toml"
# What the notes or the source of a format 1 dataset say about each basis, from the least exact basis to the most.
_SIGNS_OF_BASIS = {
    "index": r"they become closes from|^french$|French Data Library",
    "adjusted": r"prices are taken to be adjusted|in the prices already|only the close is adjusted",
    "recovered": r"recovered from|adjusted for, undone|on the basis of|give each total return|^(yahoo|sp500)$",
}


def _add_basis(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 2 states the basis of the prices. Format 1 told it only in the notes of the import."""
    notes = stored.get("notes")
    said = "\n".join(map(str, [stored.get("source"), *(notes if isinstance(notes, list) else [])]))
    basis = next((basis for basis, sign in _SIGNS_OF_BASIS.items() if re.search(sign, said, re.M)), "as-traded")
    return stored | {"basis": basis, "ids": [], "left_out": {}}


DATASET_FORMAT = Format([_add_basis], DataError)


def parse_about(content: bytes, file: str) -> About:
    """Read a manifest of any known format. An older one is migrated in memory, and its file is left alone."""
    try:
        stored = tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise DataError(f"{file}: {error}") from None
    version = stored.pop("format", DATASET_FORMAT.version)
    stored = DATASET_FORMAT.upgrade(stored, version, file)

    def setting(key: str, default: Any) -> Any:
        value = stored.pop(key, default)
        if type(value) is not type(default):
            raise DataError(f"{file}: {key} must be written like {default!r}, not {value!r}")
        return tuple(map(str, value)) if isinstance(value, list) else value

    about = About(
        source=setting("source", ""),
        calendar=setting("calendar", About.calendar),
        closures=setting("closures", []),
        synthetic=setting("synthetic", False),
        basis=setting("basis", About.basis),
        notes=setting("notes", []),
        ids=setting("ids", []),
        left_out={symbol: str(reason) for symbol, reason in setting("left_out", {}).items()},
    )
    if about.basis not in get_args(Basis):
        raise DataError(f"{file}: basis must be one of {', '.join(get_args(Basis))}, not {about.basis!r}")
    return replace(about, extra=stored)


def manifest_text(about: About) -> str:
    import tomli_w

    stored = {key: getattr(about, key) for key in ("source", "calendar", "closures", "synthetic", "basis", "notes")}
    stored |= {key: getattr(about, key) for key in ("ids", "left_out") if getattr(about, key)}
    return tomli_w.dumps({"format": DATASET_FORMAT.version} | stored | about.extra)
