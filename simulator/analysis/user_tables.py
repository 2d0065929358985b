"""Read the small tables that attribution takes from the user: factors' returns, and labels such as sectors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nextopen.analysis.factors import Factor
from nextopen.analysis.labels import Labels
from nextopen.arguments import LabelsLike, ReadOptions
from nextopen.feeds.formats.dates import to_dates, to_text
from nextopen.feeds.formats.numbers import MISSING, to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.layouts.columns import holds_words
from nextopen.feeds.layouts.returns import as_fractions, without_codes
from nextopen.feeds.layouts.series import FRENCH_FACTORS
from nextopen.feeds.names import RANK, plain
from nextopen.feeds.opening import SourceReader
from nextopen.feeds.options import Options
from nextopen.feeds.sources import Sources
from nextopen.support.errors import DataError

MAX_FACTORS = 200


def read_factors(source: Sources, read: ReadOptions | None = None) -> list[Factor]:
    """Tables with a column of dates and a column of returns for each factor. A repeated name keeps its first."""
    options = Options.of(read or {})
    found: dict[str, Factor] = {}
    for sheet in SourceReader(options).sheets(source):
        for factor in _factors_in(sheet, options):
            found.setdefault(factor.name, factor)
    if not 0 < len(found) <= MAX_FACTORS:
        raise DataError(f"a regression takes from 1 to {MAX_FACTORS} factors, not {len(found)}")
    return list(found.values())


def _factors_in(sheet: Sheet, options: Options) -> list[Factor]:
    date_place = next((place for place, header in enumerate(sheet.headers) if options.role(header) == "date"), 0)
    places = [
        place
        for place, header in enumerate(sheet.headers)
        if place != date_place and plain(header) not in ("", "unnamed0")
        if options.columns.get(plain(header)) != "ignore" and not holds_words(sheet.columns[place])
    ]
    if not places or not len(sheet.columns[date_place]):
        raise sheet.error("factors need a column of dates, and a column of returns for each")
    names = [sheet.headers[place].strip() for place in places]
    if len(set(names)) < len(names):
        raise sheet.error(f"two columns are called {next(name for name in names if names.count(name) > 1)!r}")
    dates = to_dates(sheet.columns[date_place], "the date", sheet.origin, options)
    values = np.column_stack(to_numbers(sheet, places, options))
    if (undated := np.isnat(dates) & ~np.isnan(values).all(axis=1)).any():
        raise sheet.origin.error(undated.argmax(), "the date is empty")
    order = np.argsort(dates, kind="stable")
    if len(repeats := np.flatnonzero(dates[order][1:] == dates[order][:-1])):
        raise sheet.origin.error(order[repeats[0] + 1], f"{dates[order[repeats[0]]]} has a row already")
    dates, values = dates[order], _as_fractions(sheet, names, values, options)[order]
    known = ~np.isnan(values)
    return [
        Factor(name, dates[known[:, k]], values[known[:, k], k]) for k, name in enumerate(names) if known[:, k].any()
    ]


def _as_fractions(sheet: Sheet, names: list[str], values: np.ndarray, options: Options) -> np.ndarray:
    """French's files are in percent. His daily factors are too calm for their typical size to show that."""
    sizes = np.abs(np.nan_to_num(without_codes(values, in_percent=True)))
    is_french_percent = all(plain(name) in FRENCH_FACTORS for name in names) and sizes.max(initial=0) > 1
    if options.values == "prices" or not (options.values or is_french_percent or (values < 0).any()):
        raise DataError(
            f"{sheet.origin.file}: no value is negative, so these look like prices and not returns. Give returns or, "
            "if they are, say in which unit with --read values=returns, values=percent or values=gross"
        )
    return as_fractions(values, options.values or ("percent" if is_french_percent else None), sheet.origin.file, [])


def read_labels(source: LabelsLike, name: str | None, read: ReadOptions | None = None) -> Labels:
    """A mapping or a Series, or else the column of this name in a table. A table with one such column needs no name."""
    if isinstance(source, Mapping) or getattr(source, "ndim", None) == 1:
        pairs: Any = source
        known = {str(key): str(label) for key, label in pairs.items() if str(label).strip().lower() not in MISSING}
        return Labels(name or str(getattr(source, "name", None) or "label"), known)
    options = Options.of(read or {})
    labels: dict[str, str] = {}
    for sheet in SourceReader(options).sheets(source):
        keys_found = [place for place, header in enumerate(sheet.headers) if options.role(header) in ("symbol", "id")]
        key = min(keys_found, key=lambda place: RANK.get(plain(sheet.headers[place]), -1), default=0)
        others = [header for place, header in enumerate(sheet.headers) if place != key and plain(header)]
        matching = [header for header in others if name is None or plain(header) == plain(name)]
        if len(matching) != 1:
            raise sheet.error(f"name the column of labels, which is one of: {', '.join(others) or 'none'}")
        name = matching[0]
        keys, values = (to_text(sheet.columns[place]).tolist() for place in (key, sheet.headers.index(name)))
        for row, (symbol, label) in enumerate(zip(map(str.strip, keys), map(str.strip, values), strict=True)):
            if symbol and label.lower() not in MISSING and labels.setdefault(symbol, label) != label:
                raise sheet.origin.error(row, f"{symbol} is {label!r} here, but {labels[symbol]!r} in an earlier row")
    if not labels:
        raise DataError(f"the table gives no symbol a {name or 'label'}")
    return Labels((name or "label").strip(), labels)
