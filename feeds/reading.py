"""From a user's sources to a dataset."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nextopen.feeds.formats.dates import to_dates, to_text
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts import tables
from nextopen.feeds.layouts.bars import build_bars
from nextopen.feeds.layouts.returns import FRENCH
from nextopen.feeds.layouts.shapes import CHARACTERISTICS, understand
from nextopen.feeds.names import DATE_ROLES, TEXT_ROLES
from nextopen.feeds.opening import SourceReader
from nextopen.feeds.options import Options
from nextopen.feeds.rows import DATES, TEXT, Rows, is_empty, keys, respell, stack, where
from nextopen.feeds.sources import Sources
from nextopen.market.dataset import (
    About,
    ActionTable,
    BarTable,
    CharacteristicTable,
    Dataset,
    Dates,
    Floats,
    MemberTable,
    Origin,
    Text,
)
from nextopen.support.errors import DataError


@dataclass(frozen=True)
class WeightTable:
    """Target weights by decision day."""

    date: Dates
    symbol: Text
    weight: Floats
    origin: Origin


def read_dataset(source: Sources | Dataset, *, lean: bool = False, hindsight: bool = False, **given: object) -> Dataset:
    """Read paths, pandas frames, or a dict of them by table or by symbol. docs/data.md lists the options.

    `lean` skips the highs and lows of a dataset folder. With `hindsight`, the prices in a dataset's own tables are
    compared with their splits, as those of a vendor's file always are. Faults that involve several tables, such as an
    action for an unknown symbol, are left for `Market` to refuse.

    `bars.origin.files` names each bar's file or, where it is None, `bars.origin.file` names the only one.
    `file_on_disk` turns such a name into a path.
    """
    options = Options.of(given)
    if isinstance(source, Dataset):
        return source
    reader, name = SourceReader(options, lean), _name(source)
    notes = reader.notes
    with np.errstate(all="ignore"):  # prices that are empty, zero or absurd are dealt with by name
        found = _gather(reader.sheets(source), options, None, notes)
        if not found["bars"]:
            kinds = " and ".join(kind for kind, parts in found.items() if parts) or "no table"
            advice = "add a file of prices, or name the closing price with --read columns=HEADER:close"
            raise DataError(f"{name} holds {kinds} but no bars: {advice}")
        _unify_case(found, notes)
        bars, actions, characteristics, basis = build_bars(
            found, options, notes, reader.checked, reader.bases, hindsight
        )
        characteristics += [tables.dated_characteristics(rows, options, notes) for rows in found["characteristics"]]
        members = [tables.spells(rows, options, bars["date"].max(), notes) for rows in found["members"]]
    pa.default_memory_pool().release_unused()
    about = reader.about or About(source=FRENCH if any(FRENCH in note for note in notes) else "")
    calendar = options.calendar or about.calendar
    about = replace(about, name=name, calendar=calendar, basis=basis, notes=(*about.notes, *_brief(notes)))
    return Dataset(
        BarTable(open=bars.columns.pop("open", None), **bars.columns, origin=bars.origin),
        _actions(actions) if len(actions) else None,
        _members(stack(members)) if members else None,
        _characteristics(stack(characteristics)) if characteristics else None,
        about,
    )


def read_table(source: Sources, table: str, **given: object) -> ActionTable | MemberTable | CharacteristicTable:
    """The table `actions`, `members` or `characteristics` alone, with no prices to check it against."""
    options = Options.of(given)
    parts = _gather(SourceReader(options).sheets(source), options, table, [])[table]
    if table == "actions":
        return _actions(tables.without_repeats([part for rows in parts for part in tables.listed_actions(rows)]))
    if table == "members":
        return _members(stack([tables.spells(rows, options, np.datetime64("today"), []) for rows in parts]))
    return _characteristics(stack([tables.dated_characteristics(rows, options, []) for rows in parts]))


def read_weights(source: Sources, **given: object) -> WeightTable:
    """A table of `date, symbol, weight`, or one with a column of weights for each symbol."""
    try:
        options = Options.of(given)
        parts = _gather(SourceReader(options).sheets(source), options, "weights", [])["weights"]
        if not sum(map(len, parts)):
            raise DataError(f"{_name(source)} holds no weights")
        rows = stack([part.take(~np.isnan(part["weight"])) if "date" not in part.headers else part for part in parts])
        for role in ("date", "symbol", "weight"):
            rows.refuse(is_empty(rows[role]), f"the {role} is empty")
    except DataError as error:
        # Here the options are the agent's own parameters.
        raise DataError(str(error).replace("--read ", "the parameter ")) from None
    short = where(rows.get("side", TEXT), lambda side: side.lower() == "short")
    weights = np.where(short, -np.abs(rows["weight"]), rows["weight"])
    return WeightTable(rows["date"], rows["symbol"], weights, rows.origin)


def _name(source: Any) -> str:
    if isinstance(source, list | tuple):
        return ", ".join(map(_name, source[:3])) + (f" and {len(source) - 3} more" if len(source) > 3 else "")
    return "frames" if isinstance(source, Mapping) else "a frame" if hasattr(source, "shape") else str(source)


def _gather(sheets: Iterable[Sheet], options: Options, kind: str | None, notes: list[str]) -> dict[str, list[Rows]]:
    """Tables by kind. Files of one layout are joined first, so that one can settle, say, the order of dates."""
    alike: dict[tuple, list[Rows]] = defaultdict(list)
    for sheet in sheets:
        found, rows = understand(sheet, options, kind, notes)
        types = frozenset((role, getattr(column, "dtype", None)) for role, column in rows.columns.items())
        alike[found, frozenset(rows.headers.items()), types].append(rows)
    gathered: dict[str, list[Rows]] = defaultdict(list)
    while alike:
        key = next(iter(alike))
        gathered[key[0]].append(_cleaned(stack(alike.pop(key)), key[0], options))
    return gathered


def _cleaned(rows: Rows, kind: str, options: Options) -> Rows:
    """With dates parsed, text trimmed and empty rows gone."""
    is_log = kind == "members" and "date" in rows and "symbol" not in rows and "id" not in rows
    for role, column in rows.columns.items():
        if role in TEXT_ROLES or (is_log and role != "date"):
            rows[role] = text = respell(to_text(column), _trimmed)
            rows.refuse(where(text, lambda name: not name.isprintable()), f"the {role} holds a control character")
        elif role in DATE_ROLES:
            rows[role] = to_dates(column, role, rows.origin, options)
    if "id" in rows:
        rows["id"] = respell(rows["id"], lambda name: re.sub(r"^(\d+)\.0$", r"\1", name))
    dated = [role for role in ("date", "start", "filed", "period") if role in rows]
    if (blank := is_empty(rows[dated[0]])).any():
        for role in rows.headers:
            blank &= is_empty(rows[role]) if role != "split" else ~(rows[role] > 1)
        rows = rows.take(~blank)
        if dated == ["date"]:
            rows.refuse(np.isnat(rows["date"]), "the date is empty")
    return rows


def _trimmed(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).strip()
    return name[2:-1] if re.fullmatch(r'=".*"', name) else name  # how exports keep a spreadsheet from eating zeros


def _bare(symbol: str) -> str:
    return symbol.upper().removesuffix(".")


def _unify_case(found: dict[str, list[Rows]], notes: list[str]) -> None:
    """`aapl` and `AAPL.` are `AAPL`, unless both have a bar on one day, as BCpC and BCPC do."""
    columns = [
        (rows, role) for parts in found.values() for rows in parts for role in ("symbol", "other") if role in rows
    ]
    spellings: dict[str, set[str]] = defaultdict(set)
    for rows, role in columns:
        for name in rows[role].names:
            spellings[_bare(name)].add(name)
    if not (mixed := {upper: names for upper, names in spellings.items() if len(names) > 1}):
        return
    bars = stack([rows.only("date", "symbol") for rows in found["bars"]])
    bars = bars.take(where(bars["symbol"], lambda name: _bare(name) in mixed))
    upper = respell(bars["symbol"], _bare)
    _, once = np.unique(keys(bars["symbol"].codes, bars["date"]), return_index=True)
    days, counts = np.unique(keys(upper.codes[once] + 1, bars["date"][once]), return_counts=True)
    apart = {upper.names[code - 1] for code in ((days[counts > 1] + 2**31) >> 32).tolist()}
    chosen = {name: min(names) for key, names in mixed.items() if key not in apart for name in names}
    for rows, role in columns:
        rows[role] = respell(rows[role], lambda name: chosen.get(name, name))
    if chosen:
        notes.append(f"Symbols that differ only in case or a full stop were joined, such as {min(chosen.values())}.")


def _brief(notes: list[str]) -> list[str]:
    """The notes, with those that many files share merged into one line."""
    files: dict[str, list[str]] = defaultdict(list)
    for note in notes:
        file, _, text = note.partition(": ")
        files[text].append(file)
    return [
        ": ".join(filter(None, (names[0] + (f" and {len(set(names)) - 1} more" if len(set(names)) > 1 else ""), text)))
        for text, names in files.items()
    ]


def _ids(rows: Rows) -> Text | None:
    return rows.columns.get("id")


def _actions(rows: Rows) -> ActionTable:
    symbol, ratio, other = (rows.get(role, TEXT) for role in ("symbol", "ratio", "other"))
    amount, pay_date = rows.get("amount"), rows.get("pay_date", DATES)
    return ActionTable(rows["date"], symbol, rows["kind"], ratio, amount, other, pay_date, _ids(rows), rows.origin)


def _members(rows: Rows) -> MemberTable:
    return MemberTable(rows.get("symbol", TEXT), rows["start"], rows["end"], _ids(rows), rows.origin)


def _characteristics(rows: Rows) -> CharacteristicTable:
    values = {
        role.lstrip("="): column for role, column in rows.columns.items() if role in CHARACTERISTICS or role[0] == "="
    }
    return CharacteristicTable(rows["date"], rows.get("symbol", TEXT), values, _ids(rows), rows.origin)
