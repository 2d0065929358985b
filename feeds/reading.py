"""From a user's sources to a dataset."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nextopen.feeds.faults import FEW, Faults, refusal
from nextopen.feeds.formats.dates import to_dates, to_text
from nextopen.feeds.formats.header import EmptyFile
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts import tables
from nextopen.feeds.layouts.bars import BarBuilder
from nextopen.feeds.layouts.returns import FRENCH
from nextopen.feeds.layouts.series import looks_like_series, read_series
from nextopen.feeds.layouts.shapes import CHARACTERISTICS, understand
from nextopen.feeds.names import ACTION_WORDS, DATE_ROLES, GIVEN_SYMBOL, INDEX_WORDS, TABLES, TEXT_ROLES
from nextopen.feeds.opening import BrokenFile, SourceReader
from nextopen.feeds.options import Options
from nextopen.feeds.rows import DATES, LABEL, NUMBER, TEXT, Rows, is_empty, keys, respell, stack, trimmed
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
from nextopen.market.tables import concatenate
from nextopen.support.errors import DataError


@dataclass(frozen=True)
class WeightTable:
    """Target weights by decision day."""

    date: Dates
    symbol: Text
    weight: Floats
    origin: Origin


def read_dataset(source: Sources | Dataset, *, hindsight: bool = False, **given: object) -> Dataset:
    """Read paths, pandas frames, or a dict of them by table or by symbol. docs/data.md lists the options.

    With `hindsight`, the prices in a dataset's own tables are compared with their splits, as those of a vendor's file
    always are. Faults that involve several tables, such as an action for an unknown symbol, are left for `Market`.

    `bars.origin.files` names each bar's file or, where it is None, `bars.origin.file` names the only one.
    `file_on_disk` turns such a name into a path.
    """
    options = Options.of(given)
    if isinstance(source, Dataset):
        return source
    reader, name, faults = SourceReader(options, goes_on=True), _name(source), Faults()
    notes = reader.notes
    with np.errstate(all="ignore"):  # Prices that are empty, zero or absurd are dealt with by name.
        series: list[Sheet] = []
        found, own_files = _gather(reader, _without_series(reader.sheets(source), options, series), None)
        empty = _blame_symbols(reader, own_files, bool(found["bars"]), faults)
        if not found["bars"]:
            kinds = " and ".join(kind for kind, parts in found.items() if parts) or "no table"
            advice = "add a file of prices, or name the closing price with --read columns=HEADER:close"
            raise DataError(f"{name} holds {kinds} but no bars: {advice}")
        _unify_case(found, notes)
        labels = [part for rows in found["bars"] + found["members"] for part in tables.labels_taken_from(rows)]
        builder = BarBuilder(found, options, notes, faults, hindsight)
        bars = builder.build(reader.checked, reader.bases)
        left_out = _left_out(
            bars, builder.actions, faults, empty, options, several_files=len(own_files) + len(reader.broken) > 1
        )
        actions = faults.sound(builder.actions)
        characteristics = [faults.sound(rows) for rows in builder.characteristics + labels]
        characteristics += [tables.dated_characteristics(rows, options, notes) for rows in found["characteristics"]]
        members = [tables.spells(rows, options, bars["date"].max(), notes) for rows in found["members"]]
        series_tables = [read_series(sheet, options, notes, sheet.origin.file in reader.checked) for sheet in series]
    pa.default_memory_pool().release_unused()
    about = reader.about or About(source=FRENCH if any(FRENCH in note for note in notes) else "")
    mended = bars["symbol"].used_names() if about.left_out else set()
    about = replace(
        about,
        name=name,
        calendar=options.calendar or about.calendar,
        basis=builder.basis,
        notes=(*about.notes, *_brief(notes)),
        left_out={symbol: why for symbol, why in about.left_out.items() if symbol not in mended} | left_out,
    )
    return Dataset(
        BarTable(open=bars.columns.pop("open", None), **bars.columns, origin=bars.origin),
        _actions(actions) if len(actions) else None,
        _members(stack(members)) if members else None,
        _characteristics(stack(characteristics)) if characteristics else None,
        about,
        concatenate(series_tables) if series_tables else None,
    )


def _without_series(sheets: Iterable[Sheet], options: Options, series: list[Sheet]) -> Iterator[Sheet]:
    """Set aside the tables called `series`, and those that look like series if there is anything else to read."""
    likely, has_others = [], False
    for sheet in sheets:
        if sheet.label.rpartition("/")[2].lower() == "series":
            series.append(sheet)
        elif sheet.label not in TABLES and not options.values and looks_like_series(sheet):
            likely.append(sheet)
        else:
            has_others = True
            yield sheet
    series += likely if has_others else []
    yield from () if has_others else likely


def read_history(frame: Sources, symbol: str) -> Dataset:
    """One symbol's prices as traded and its actions, from yfinance's `history(auto_adjust=False, actions=True)`.

    Pass the whole frame, with its volumes and any last row that has a split but no prices yet. With `Adj Close`, the
    dividends are checked against it and missing ones are recovered. `about.notes` says what was mended. If there is no
    certain reading, a `DataError` lists every fault. A real crash is no fault.
    """
    return read_dataset(frame, symbol=symbol, prices="split-adjusted")


def _blame_symbols(reader: SourceReader, own_files: dict[str, str], has_bars: bool, faults: Faults) -> dict[str, str]:
    """Make each broken file a fault of its symbol, or refuse if it has none. Returns the symbols of empty files."""

    def style(file: str) -> tuple[str, bool]:
        stem, _, ending = file.rpartition("/")[2].rpartition(".")
        return ending, stem.islower()

    styles, longest = set(map(style, own_files.values())), max(map(len, own_files), default=0)
    empty, fatal = dict[str, str](), not has_bars
    for file, label, error in reader.broken:
        symbol, stem = reader.options.symbol_of(label), label.rpartition("/")[2]
        is_table = stem in TABLES or ACTION_WORDS.search(stem) or INDEX_WORDS.search(stem)
        is_like_others = not is_table and style(file) in styles and len(symbol) <= longest + 4
        if isinstance(error, EmptyFile) and stem not in TABLES:
            reader.notes.append(f"{file}: empty, so not read.")  # Bulk downloads often hold a few.
            empty |= {symbol: str(error)} if is_like_others and symbol not in own_files else {}
        elif (
            (symbol in own_files and stem not in TABLES)
            or (label.startswith(GIVEN_SYMBOL) and not is_table)
            or is_like_others
        ):
            faults.of[symbol].append(str(error))
        else:
            fatal = True
    if fatal and reader.broken:
        raise refusal(str(file.error) for file in reader.broken)
    return empty


def _left_out(
    bars: Rows, actions: Rows, faults: Faults, empty: dict[str, str], options: Options, several_files: bool
) -> dict[str, str]:
    """The reason for each symbol that is left out. If they are more than a few, or others depend on them, refuse."""
    if faults.of or empty:
        sound = np.count_nonzero(np.bincount(bars.holder.codes))
        allowed = max(FEW * (sound + len(faults.of)), several_files)
        needed = "other" in actions and actions["other"].is_in(faults.of).any()
        if options.strict or not sound or len(faults.of) > allowed or needed:
            raise refusal([*faults.messages(), *empty.values()])
    elif not len(bars):
        raise DataError(f"{bars.origin.file}: there are no closing prices")
    return {symbol: " | ".join(messages[:5]) for symbol, messages in faults.of.items()} | empty


def read_table(source: Sources, table: str, **given: object) -> ActionTable | MemberTable | CharacteristicTable:
    """The table `actions`, `members` or `characteristics` alone, with no prices to check it against."""
    options = Options.of(given)
    parts = _only(source, table, options)
    if table == "actions":
        return _actions(tables.without_repeats([part for rows in parts for part in tables.listed_actions(rows)]))
    if table == "members":
        return _members(stack([tables.spells(rows, options, np.datetime64("today"), []) for rows in parts]))
    return _characteristics(stack([tables.dated_characteristics(rows, options, []) for rows in parts]))


def read_weights(source: Sources, **given: object) -> WeightTable:
    """A table of `date, symbol, weight`, or one with a column of weights for each symbol."""
    try:
        options = Options.of(given)
        parts = _only(source, "weights", options)
        if not sum(map(len, parts)):
            raise DataError(f"{_name(source)} holds no weights")
        rows = stack([part.take(~np.isnan(part["weight"])) if "date" not in part.headers else part for part in parts])
        for role in ("date", "symbol", "weight"):
            rows.refuse(is_empty(rows[role]), f"the {role} is empty")
    except DataError as error:
        # Here the options are the agent's own parameters.
        raise DataError(str(error).replace("--read ", "the parameter ")) from None
    short = rows.get("side", TEXT).where(lambda side: side.lower() == "short")
    weights = np.where(short, -np.abs(rows["weight"]), rows["weight"])
    return WeightTable(rows["date"], rows["symbol"], weights, rows.origin)


def _name(source: Any) -> str:
    if isinstance(source, list | tuple):
        return ", ".join(map(_name, source[:3])) + (f" and {len(source) - 3} more" if len(source) > 3 else "")
    return "frames" if isinstance(source, Mapping) else "a frame" if hasattr(source, "shape") else str(source)


def _only(source: Sources, kind: str, options: Options) -> list[Rows]:
    """The tables of a source that is known to be of one kind."""
    reader = SourceReader(options, goes_on=True)
    found, _ = _gather(reader, reader.sheets(source), kind)
    if errors := [str(file.error) for file in reader.broken if not (found[kind] and isinstance(file.error, EmptyFile))]:
        raise refusal(errors)
    return found[kind]


def _gather(
    reader: SourceReader, sheets: Iterable[Sheet], kind: str | None
) -> tuple[dict[str, list[Rows]], dict[str, str]]:
    """Tables by kind, and the file of each symbol that has one to itself.

    Files of one layout are joined first, so that one can settle, say, the order of dates for all.
    """
    alike: dict[tuple, list[tuple[str, Rows]]] = defaultdict(list)
    options, own_files = reader.options, dict[str, str]()
    for sheet in sheets:
        try:
            found, rows = understand(sheet, options, kind, reader.notes)
            if found == "bars" and not len(rows):
                raise EmptyFile(f"{sheet.origin.file} has a header but no rows")
        except DataError as error:
            reader.broken.append(BrokenFile(sheet.origin.file, sheet.label, error))
            continue
        if found == "bars" and len(rows.holder.names) == 1:
            symbol = options.symbol_of(sheet.label)
            own_files |= {symbol: sheet.origin.file} if _bare(rows.holder[0]) == _bare(symbol) else {}
        types = frozenset((role, getattr(column, "dtype", None)) for role, column in rows.columns.items())
        alike[found, frozenset(rows.headers.items()), types].append((sheet.label, rows))
    gathered: dict[str, list[Rows]] = defaultdict(list)
    while alike:
        found, parts = (key := next(iter(alike)))[0], alike.pop(key)
        try:
            gathered[found].append(_cleaned(stack([rows for _, rows in parts]), found, options))
        except DataError:
            # Find the files that fail by themselves, and not merely for want of the others, and go on without them.
            sound = [rows for label, rows in parts if _is_sound(reader, label, rows, found)]
            gathered[found] += [_cleaned(stack(sound), found, options)] if sound else []
    return gathered, own_files


def _is_sound(reader: SourceReader, label: str, rows: Rows, kind: str) -> bool:
    """Whether a file can be read by itself, or is only ambiguous, which the others may settle. If not, it is broken."""
    try:
        _cleaned(replace(rows, columns=dict(rows.columns)), kind, reader.options)
    except DataError as error:
        if "--read" not in str(error):
            reader.broken.append(BrokenFile(rows.origin.file, label, error))
            return False
    return True


def _cleaned(rows: Rows, kind: str, options: Options) -> Rows:
    """With dates parsed, text trimmed and empty rows gone."""
    is_log = kind == "members" and "date" in rows and "symbol" not in rows and "id" not in rows
    for role, column in rows.columns.items():
        if role in TEXT_ROLES or (is_log and role != "date"):
            rows[role] = text = respell(to_text(column), trimmed)
            rows.refuse(text.where(lambda name: not name.isprintable()), f"the {role} holds a control character")
        elif role in DATE_ROLES:
            rows[role] = to_dates(column, role, rows.origin, options)
    if "id" in rows:
        rows["id"] = respell(rows["id"], lambda name: re.sub(r"^(\d+)\.0$", r"\1", name))
    dated = [role for role in ("date", "start", "filed", "period") if role in rows]
    if (blank := is_empty(rows[dated[0]])).any():
        for role in rows.headers:
            blank &= is_empty(rows[role]) if role != "split" else ~(rows[role] > 1)
        rows = rows.take(~blank)
        if dated == ["date"] and not any(role[0] == LABEL for role in rows.columns if kind == "characteristics"):
            rows.refuse(np.isnat(rows["date"]), "the date is empty")
    return rows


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
    bars = bars.take(bars["symbol"].where(lambda name: _bare(name) in mixed))
    upper = respell(bars["symbol"], _bare)
    _, once = np.unique(keys(bars["symbol"].codes, bars["date"]), return_index=True)
    _, firsts, counts = np.unique(keys(upper.codes[once], bars["date"][once]), return_index=True, return_counts=True)
    apart = upper.take(once[firsts[counts > 1]]).used_names()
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
    lines = []
    for text, names in files.items():
        more = f" and {len(set(names)) - 1} more" if len(set(names)) > 1 else ""
        lines.append(names[0] + more + (f": {text}" if text else ""))
    return lines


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
        role.lstrip(NUMBER): column
        for role, column in rows.columns.items()
        if role in CHARACTERISTICS or role[0] == NUMBER
    }
    labels = {role[1:]: column for role, column in rows.columns.items() if role[0] == LABEL}
    return CharacteristicTable(rows["date"], rows.get("symbol", TEXT), values, _ids(rows), rows.origin, labels)
