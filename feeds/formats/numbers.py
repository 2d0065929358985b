"""Numbers as people write them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Column
from nextopen.market.dataset import Floats, Origin, Text, parse_ratio

MISSING = {"", "-", "--", "—", ".", "na", "n/a", "n.a.", "#n/a", "#n/a n/a", "<na>", "nan", "nat", "none", "null"}

# Columns are matched whole, a cell a line, which is many times faster than cell by cell.
_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d{0,2}(?:[G ']\d\d\d?)*[G ']\d{3})(?:D\d*)?|D\d+)(?:e[-+]?\d+)?"
_MARKS = {"point": (".", ","), "comma": (",", ".")}
_MISFIT = {
    name: re.compile(rf"^(?!(?:{_NUMBER.replace('G', group).replace('D', re.escape(mark))}|nan)$)", re.M | re.A)
    for name, (mark, group) in _MARKS.items()
}
_SIGNS = str.maketrans("−–’", "--'", "$€£¥₹₩")
_MULTIPLES = {"k": "e3", "m": "e6", "b": "e9", "t": "e12"}
_COUNTS = ("volume", "shares", "cap")  # may be written 84.4M
_CODED = ("ret", "dlret", "delret")  # CRSP gives the reason for a missing return as a letter


def _lines(cells: Iterable[str], header: str = "", role: str = "") -> str:
    """Cells without currency signs, a line each, with every spelling of nothing as `nan`."""
    text = "\n".join(cells)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    text = text.lower().replace("us$", "").translate(_SIGNS).replace("%", "e-2").replace(" e-2", "e-2")
    if re.search(r"[a-df-z(]", text):
        text = re.sub(r"\b(?:usd|eur|gbp|chf|jpy|cad|aud)\b", "", text)
        text = re.sub(r"(?m)^ *\(([\d.,][^()\n]*)\) *$", r"-\1", text)
        if role in _COUNTS:
            text = re.sub(r"(?m)(?<=\d) ?([kmbt])$", lambda found: _MULTIPLES[found[1]], text)
        if header in _CODED:
            text = re.sub(r"(?m)^ *[a-z] *$", "", text)
        if role == "member":
            text = re.sub(r"(?m)^ *(?:(true|yes)|false|no) *$", lambda found: "1" if found[1] else "0", text)
    if "-\n" in text + "\n":
        text = re.sub(r"(?m)^(\d[\d.,]*)-$", r"-\1", text)
    return "\n".join("nan" if cell in MISSING else cell for cell in map(str.strip, text.split("\n")))


def decimal_marks(cells: Iterable[str]) -> list[str]:
    """The decimal marks with which every one of the cells is a number or empty."""
    text = _lines(cells)
    return [name for name, misfit in _MISFIT.items() if not misfit.search(text)]


def is_number(cell: str) -> bool:
    if cell.isascii() and cell.replace(".", "", 1).isdigit():
        return True
    return any(map(str.isdigit, cell)) and bool(decimal_marks([cell]))


def to_numbers(
    sheet: Sheet, places: Sequence[int], options: Options, meanings: Sequence[tuple[str, str]] = ()
) -> list[Floats]:
    """Some of a sheet's columns, which one decimal mark must fit.

    `meanings` has the plain header and the role of each, where those allow further spellings, such as 84.4M.
    """
    texts = {
        place: _lines((name.replace("\n", " ") for name in sheet.columns[place].names), *meaning)
        for place, meaning in zip(places, meanings or [("", "")] * len(places), strict=True)
        if isinstance(sheet.columns[place], Text)
    }
    mark, group = _MARKS[_decimal_mark(sheet, texts, options) if texts else "point"]
    plain = str.maketrans(mark, ".", group + " '")
    columns = []
    for place in places:
        column = sheet.columns[place]
        if place in texts:
            column = np.array(texts[place].translate(plain).split("\n"), np.float64)[column.codes]
        if column.dtype.kind == "M":
            raise sheet.error(f"column {sheet.headers[place]!r} holds dates, not numbers")
        if (infinite := np.isinf(column)).any():
            raise sheet.origin.error(infinite.argmax(), f"{sheet.headers[place]} is infinite")
        columns.append(column)
    return columns


def _decimal_mark(sheet: Sheet, texts: dict[int, str], options: Options) -> str:
    whole = "\n".join(texts.values())
    marks = [options.decimal] if options.decimal else list(_MARKS)
    fitting = [mark for mark in marks if not _MISFIT[mark].search(whole)]
    if len(fitting) == 2 and ("," in whole or (sheet.semicolons and "." in whole)):
        pattern, cause = re.compile("[.,]"), "reads two ways: settle it with --read decimal=point or decimal=comma"
    elif fitting:
        return fitting[0]
    else:
        mark = min(marks, key=lambda mark: len(_MISFIT[mark].findall(whole)))
        pattern, cause = _MISFIT[mark], "is not a number" + (" with a decimal comma" if mark == "comma" else "")
    place, found = next((place, found) for place, text in texts.items() if (found := pattern.search(text)))
    column, code = sheet.columns[place], texts[place].count("\n", 0, found.start())
    raise sheet.origin.error(
        (column.codes == code).argmax(), f"{sheet.headers[place]} {column.names[code][:40]!r} {cause}"
    )


def ratio_spelling(cell: str) -> str:
    """`7:1`, `7-for-1` and `1,5` in the form that `parse_ratio` reads."""
    if cell.strip().lower() in MISSING:
        return ""
    cell = re.sub(r"(?i)\s*(?::|-?for-?)\s*", "/", cell.strip())
    return cell.replace(",", ".") if decimal_marks([cell]) == ["comma"] else cell


def to_ratios(column: Column, origin: Origin) -> Floats:
    """A column of splits, in which 0, 1 and nothing all mean no split."""
    if not isinstance(column, Text):
        if column.dtype.kind == "M":
            raise origin.error(-1, "the column of splits holds dates; a spreadsheet may have taken 3/2 for one")
        return column
    spelled = [ratio_spelling(name) for name in column.names]
    ratios = np.array([float(parse_ratio(cell) or -1) if cell.strip("0.,") else 1.0 for cell in spelled])[column.codes]
    if (bad := ratios < 0).any():
        raise origin.error(bad.argmax(), f"split {column[bad.argmax()][:40]!r} is not a ratio such as 7, 1.5 or 1/10")
    return ratios
