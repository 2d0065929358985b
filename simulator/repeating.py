"""Say what differs between two runs, and repeat a run to see whether it comes out the same."""

from __future__ import annotations

import difflib
import json
import os
import shlex
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nextopen.analysis.summary import comparable_settings
from nextopen.deposits import dated_deposits
from nextopen.paper.places import Places
from nextopen.results import Results
from nextopen.storage.accounts import read_deposits
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.provenance import Provenance, SourceFile, StoredProvenance, read_provenance
from nextopen.storage.queries import RunQueries
from nextopen.storage.runs import RunRecord
from nextopen.storage.stores import Columns, DatabaseStore, Store
from nextopen.support.errors import NextopenError

if TYPE_CHECKING:
    from nextopen.arguments import DataLike
    from nextopen.support.references import Locate

# Two runs that traded differently differ in one of these columns of `equity`, on the same day.
BOOKS = ("equity", "cash", "traded", "gross_exposure", "largest_weight")
ROUNDING = 1e-9  # A smaller difference, as a share of equity, is rounding.
FILLS_SHOWN = 5


class Difference(NamedTuple):
    """One thing that is not the same in two runs. A value of None means that the run has no such thing."""

    kind: str  # `agent`, `parameter`, `setting`, `deposits`, `holdings`, `data`, `dates`, `library` or `file`.
    name: str
    one: str | None
    other: str | None


@dataclass(frozen=True)
class RunDiff:
    """What differs between two runs, and where their books part."""

    one: str
    other: str
    differences: list[Difference]
    code: str  # The changes to the source, as a unified diff.
    parted_on: str | None  # The first shared day on which the books differ by more than rounding.
    same: bool  # Whether both have the same days, and the same books to the last bit.
    books: str  # The comparison of the books, in words.
    remarks: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [f"{kind} {name}: {one or 'none'} -> {other or 'none'}" for kind, name, one, other in self.differences]
        heading = f"From {self.one} to {self.other}:" if lines else "Nothing on record differs."
        parts = ["\n  ".join([heading, *lines]), self.code.rstrip("\n"), "\n".join([self.books, *self.remarks])]
        return "\n\n".join(filter(None, parts))


class _Side(NamedTuple):
    """One of the two runs that are compared."""

    name: str
    run: RunRecord
    provenance: Provenance | None
    curve: Columns


def diff_runs(one: str, other: str, db: Path | str = DEFAULT_PATH) -> RunDiff:
    """Compare two stored runs' code, parameters, settings, data and books."""
    with DatabaseStore(db, [one, other]).frozen() as store, store.connection() as connection:
        sides = [_stored_side(store, store.names.index(name))[0] for name in (one, other)]
        found = _compare(*sides)
        if found.parted_on and all(json.loads(side.run.settings)["keep"] == "all" for side in sides):
            traded = [RunQueries(connection, side.name).quantities_traded(found.parted_on) for side in sides]
            found.remarks.extend(_fills_that_differ(*traded))
    return found


def rerun(
    run: str, db: Path | str = DEFAULT_PATH, *, data: DataLike | None = None, code: Path | str | None = None
) -> RunDiff:
    """Replay a stored run in memory, from today's files, and compare the two. The source in the database is never run.

    `data` replaces the data's recorded path. `code` is a folder that `write_source` wrote, to use in place of the
    agent's own.
    """
    from nextopen.agents.config.recipes import from_recipe
    from nextopen.brokers.simulated import SimulatedBroker
    from nextopen.replay import Replay
    from nextopen.support.references import resolve

    with DatabaseStore(db, [run]).frozen() as store:
        stored, history = _stored_side(store, 0)
        with store.connection() as connection:
            recorded = read_deposits(connection, stored.run.id)
    record, provenance = stored.run, _latest(run, history).provenance
    if provenance.recipe is None:
        raise NextopenError(f"{run} cannot be repeated, as {provenance.obstacle}")
    if not record.last_day:
        raise NextopenError(f"{run} booked no day, so there is nothing to repeat")
    if data is None and provenance.data is None:
        raise NextopenError(f"{run} was given its data in Python, not as files. Name the same data with --data")
    places = Places(Path(history[-1].home), Path(db).resolve().parent)
    locate = _locator(run, provenance.files, places, code)
    source = json.loads(provenance.data or '{"paths": null, "read": {}}')
    settings = json.loads(record.settings)
    if recorded:
        settings["deposits"] = dated_deposits(settings.get("deposits"), record.first_day, record.last_day, recorded)
    results = Replay(
        _located(source["paths"], places) if data is None else data,
        {run: from_recipe(provenance.recipe, locate)},
        start=record.first_day,
        end=record.last_day,
        read=source["read"] if data is None or isinstance(data, str | Path) else None,
        broker=resolve(json.loads(provenance.broker), locate) if provenance.broker else SimulatedBroker,
        **settings,
    ).run()
    again = replace(results.store.runs[0], settings=record.settings)
    found = _compare(stored, _Side("the rerun", again, again.provenance, results.store.columns("equity", 0)))
    found.remarks.extend(_remarks_on_rerun(stored, history, results, bool(found.code)))
    return found


def _locator(run: str, files: Mapping[str, SourceFile], places: Places, code: Path | str | None) -> Locate:
    """Says where each of a run's files is today. Source is in the folder `code`, if given. None may be missing."""
    root = _root(files)

    def locate(path: str) -> Path:
        is_source = path not in files or files[path].text is not None
        if code is not None and is_source and Path(path).is_relative_to(root):
            return Path(code).absolute() / Path(path).relative_to(root)
        return places.locate(path)

    for path, file in files.items():
        if not locate(path).is_file():
            advice = f". `nextopen runs rerun {shlex.quote(run)} --write-source DIR` writes out the stored source"
            raise NextopenError(f"{locate(path)} is gone{advice if file.text else ''}")
    return locate


def write_source(run: str, folder: Path | str, db: Path | str = DEFAULT_PATH) -> list[Path]:
    """Write a run's stored source files into a folder. No file that has other content is overwritten."""
    with DatabaseStore(db, [run]).frozen() as store:
        files = _latest(run, _stored_side(store, 0)[1]).provenance.files
    texts = {Path(folder, name): _encoded(file.text) for name, file in _by_name(files).items() if file.text is not None}
    if not texts:
        raise NextopenError(f"{run} has no source of its own: its agent is built in, or installed")
    for path, text in texts.items():
        if not path.resolve().is_relative_to(Path(folder).resolve()):
            raise NextopenError(f"the stored file {path} would lie outside {folder}")
        if path.exists() and path.read_bytes() != text:
            raise NextopenError(f"{path} exists, with other content. Name an empty folder")
    for path, text in texts.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text)
    return list(texts)


def _encoded(source: str) -> bytes:
    """In the encoding that the source declares, as that is how Python will read it."""
    return source.encode(tokenize.detect_encoding(BytesIO(source.encode()).readline)[0])


def _stored_side(store: Store, position: int) -> tuple[_Side, list[StoredProvenance]]:
    run = store.runs[position]
    with store.connection() as connection:
        history = read_provenance(connection, run.id)
    return _Side(run.run, run, history[-1].provenance if history else None, store.columns("equity", position)), history


def _latest(run: str, history: list[StoredProvenance]) -> StoredProvenance:
    if not history:
        raise NextopenError(f"{run} was stored by Nextopen 0.1, which recorded neither its code nor its data's path")
    return history[-1]


def _located(paths: Any, places: Places) -> Any:
    """The `paths` of a stored source as they are today, in the form that a replay takes."""
    if isinstance(paths, dict):
        return {name: _located(part, places) for name, part in paths.items()}
    if isinstance(paths, list):
        return _located(paths[0], places) if len(paths) == 1 else [_located(part, places) for part in paths]
    return str(places.locate(paths)) if os.path.isabs(paths) else paths


def _root(files: Mapping[str, SourceFile]) -> Path:
    """The folder that all the source files are in, above any package that they belong to."""
    folders = [os.path.dirname(path) for path, file in files.items() if file.text is not None and os.path.isabs(path)]
    root = Path(os.path.commonpath(folders)) if folders else Path()
    while str(root / "__init__.py") in files and root != root.parent:
        root = root.parent
    return root


def _by_name(files: Mapping[str, SourceFile]) -> dict[str, SourceFile]:
    """Under names that stay the same when the project moves."""
    root = _root(files)
    paths = {PurePath(path): file for path, file in files.items()}
    return {
        (path.relative_to(root).as_posix() if file.text is not None and path.is_relative_to(root) else path.name): file
        for path, file in paths.items()
    }


def _compare(one: _Side, other: _Side) -> RunDiff:
    both_recorded = bool(one.provenance and other.provenance)
    our_settings, their_settings = comparable_settings([one.run, other.run])
    ours, theirs = _facts(one, our_settings, both_recorded), _facts(other, their_settings, both_recorded)
    changed = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
    differences = [Difference(*key, ours.get(key), theirs.get(key)) for key in changed]
    code = "".join(_code_changes(one, other)) if both_recorded else ""
    unrecorded = [side.name for side in (one, other) if not side.provenance]
    remarks = [f"{name} is from Nextopen 0.1, which recorded no code or libraries." for name in unrecorded]
    return RunDiff(one.name, other.name, differences, code, *_compare_books(one, other), remarks)


def _facts(side: _Side, settings: dict[str, Any], with_provenance: bool) -> dict[tuple[str, str], str | None]:
    """All that is on record about a run, as text, by the kind and the name that a `Difference` has."""
    run = side.run
    facts: dict[tuple[str, str], str | None] = {("agent", "spec"): run.agent}
    for kind, values in (("parameter", json.loads(run.parameters)), ("setting", settings)):
        facts |= {(kind, name): json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    for name in ("deposits", "holdings"):  # Their rows differ one by one.
        if isinstance(rows := settings.get(name), dict):
            facts["setting", name] = '"a table"'
            facts |= {(name, key): f"{value:.15g}" for key, value in rows.items()}
    facts |= {("dates", "first_day"): run.first_day, ("dates", "last_day"): run.last_day}
    facts |= {("data", "fingerprint"): run.fingerprint, ("library", "nextopen"): run.version}
    if not (with_provenance and side.provenance):
        return facts | {("data", "name"): run.dataset}
    source = json.loads(side.provenance.data or "{}")
    facts |= {("data", part): json.dumps(value, ensure_ascii=False) for part, value in source.items()}
    facts |= {("setting", "broker"): run.broker}
    facts |= {("library", name): version for name, version in side.provenance.libraries.items()}
    return facts | {("file", name): file.sha256[:12] for name, file in _by_name(side.provenance.files).items()}


def _code_changes(one: _Side, other: _Side) -> Iterator[str]:
    def texts(side: _Side) -> dict[str, str]:
        files = _by_name(side.provenance.files) if side.provenance else {}
        return {name: file.text for name, file in files.items() if file.text}

    ours, theirs = texts(one), texts(other)
    pairs = [(name, name) for name in ours | theirs]
    gone, new = [name for name in ours if name not in theirs], [name for name in theirs if name not in ours]
    if len(gone) == len(new) == 1:  # One file is a copy of the other, under another name.
        pairs = [(name, name) for name in ours if name in theirs] + [(gone[0], new[0])]
    for before, after in pairs:
        lines = ours.get(before, "").splitlines(), theirs.get(after, "").splitlines()
        changes = difflib.unified_diff(*lines, f"{before} in {one.name}", f"{after} in {other.name}", lineterm="")
        yield from (f"{line}\n" for line in changes)


def _compare_books(one: _Side, other: _Side) -> tuple[str | None, bool, str]:
    """The day on which they part, whether they are the same, and a sentence."""
    days, ours, theirs = np.intersect1d(one.curve["day"], other.curve["day"], return_indices=True)
    if not len(days):
        return None, False, "They have no day in common."
    dates = days.astype("datetime64[D]")
    a, b = (np.nan_to_num([side.curve[name][rows] for name in BOOKS]) for side, rows in ((one, ours), (other, theirs)))
    # Sums of money are measured against equity, and the last two columns are shares of it already.
    scale = np.where(np.arange(len(BOOKS))[:, None] < BOOKS.index("gross_exposure"), np.abs(a[0]), 1.0)
    if len(parted := np.flatnonzero((np.abs(a - b) > ROUNDING * scale).any(axis=0))):
        day = parted[0]
        then = f"equity was {a[0, day]:,.2f} in {one.name} and {b[0, day]:,.2f} in {other.name}"
        end = f"On {dates[-1]} it was {a[0, -1]:,.2f} and {b[0, -1]:,.2f}."
        return str(dates[day]), False, f"The books part on {dates[day]}, when {then}. {end}"
    is_exact, all_days = np.array_equal(a, b), len(days) == len(one.curve["day"]) == len(other.curve["day"])
    how = "are the same, to the last bit," if is_exact else "differ only by rounding"
    span = f"on all {len(days):,} days" if all_days else f"on the {len(days):,} days that they share"
    return None, is_exact and all_days, f"The books {how} {span}, from {dates[0]} to {dates[-1]}."


def _fills_that_differ(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    pairs = {symbol: (ours.get(symbol, 0.0), theirs.get(symbol, 0.0)) for symbol in ours | theirs}
    differing = [f"{symbol} {a:+,.2f} against {b:+,.2f}" for symbol, (a, b) in pairs.items() if not np.isclose(a, b)]
    more = f"; and {len(differing) - FILLS_SHOWN:,} more" if len(differing) > FILLS_SHOWN else ""
    return [f"Shares traded that day: {'; '.join(differing[:FILLS_SHOWN])}{more}."] if differing else []


def _remarks_on_rerun(stored: _Side, history: list[StoredProvenance], again: Results, code_changed: bool) -> list[str]:
    said, run = [], again.store.runs[0]
    if run.status == "failed":
        said.append(f"The rerun failed: {run.message}")
    if code_changed:
        said.append(
            "The code has changed, and the rerun used today's. To use the stored code, write it out with "
            "--write-source DIR, read it, and then give --code DIR."
        )
    if len(history) > 1 or history[0].since > stored.run.first_day:
        said.append(f"The account has had this code, data and libraries only since {history[-1].since}.")
    if stored.run.mode == "paper":
        said.append(
            "An account decided on the data as it stood each evening, so a correction can make a replay differ."
        )
    return said
