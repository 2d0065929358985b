"""QuantConnect LEAN's daily equity data: `daily/*.zip` beside `factor_files` and `map_files`."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nextopen.feeds.formats.dates import to_dates
from nextopen.feeds.formats.delimited import read_delimited
from nextopen.feeds.formats.numbers import to_numbers
from nextopen.feeds.formats.sheet import Sheet
from nextopen.feeds.names import PRICES
from nextopen.feeds.options import Options
from nextopen.feeds.rows import Rows, stack
from nextopen.market.dataset import DAY, Origin, Text
from nextopen.support.errors import DataError

SCALE = 10_000  # Prices are stored as whole hundredths of a cent.
STILL_LISTED = np.datetime64("2050-01-01")


def lean_securities(path: Path) -> list[tuple[Path, str]]:
    """The market's folder and the name of each security, if `path` is a folder or a zip of LEAN's data."""
    if path.suffix == ".zip":
        markets = [path.parent.parent] * (path.parent.name == "daily")
    else:
        below = [path / inner for inner in ("", "usa", "equity/usa")]
        markets = [path.parent] if path.name == "daily" else [folder for folder in below if (folder / "daily").is_dir()]
    for market in markets:
        if (market / "factor_files").is_dir() or (market / "map_files").is_dir():
            if path.suffix == ".zip":
                return [(market, path.stem)]
            maps = sorted((market / "map_files").glob("*.csv"))
            mapped = {cell for file in maps for cell in file.read_text("utf-8", "replace").replace(",", " ").split()}
            unmapped = [file for file in sorted((market / "daily").glob("*.zip")) if file.stem not in mapped]
            return [(market, file.stem) for file in [*maps, *unmapped]]
    return []


def read_security(market: Path, name: str, notes: list[str]) -> Iterator[Sheet]:
    """One security's bars and, if it was delisted, that action.

    A map file tells under which ticker, and so in which zip, the security traded up to each of its dates. A factor file
    gives the factors that adjust prices for dividends and for splits, up to each of its dates.
    """
    tickers = _table(market / "map_files" / f"{name}.csv", "date,symbol")
    spells = [(name, np.datetime64("1800-01-01"), STILL_LISTED)]
    if tickers is not None:
        ends = tickers["date"]
        spells = list(zip(tickers["symbol"].tolist(), [ends[0], *(ends[:-1] + DAY)], ends, strict=True))
    header, parts = "date,open,high,low,close,volume", []
    daily = {ticker: _table(market / "daily" / f"{ticker}.zip", header) for ticker, _, _ in spells}
    for ticker, start, end in spells:
        if (rows := daily[ticker]) is not None:
            rows = rows.take(np.flatnonzero((start <= rows["date"]) & (rows["date"] <= end)))
            rows["symbol"] = Text.repeated(ticker.upper(), len(rows))
            parts.append(rows)
    if (own := daily.get(name)) is not None and len(own) and own["date"][0] < spells[-1][1]:
        notes.append(f"{own.origin.file}: by its map file, the first rows are another security's.")
    if not sum(map(len, parts)):
        return
    bars = stack(parts)
    bars.columns |= {role: bars[role] / SCALE for role in PRICES} | {"id": Text.repeated(name.upper(), len(bars))}
    bars["adj_close"], bars["split"] = bars["close"].copy(), np.ones(len(bars))
    if (factors := _table(market / "factor_files" / f"{name}.csv", "date,dividends,splits")) is not None:
        at = np.searchsorted(factors["date"], bars["date"]).clip(max=len(factors) - 1)
        bars["adj_close"] *= factors["dividends"][at] * factors["splits"][at]
        bars["split"][1:] = factors["splits"][at[1:]] / factors["splits"][at[:-1]]
    yield Sheet(list(bars.columns), list(bars.columns.values()), bars.origin, name)
    if tickers is not None and ends[-1] < STILL_LISTED:
        columns = [ends[-1:] + DAY, *(Text.of([cell]) for cell in (spells[-1][0].upper(), "delist", name.upper()))]
        yield Sheet(["date", "symbol", "kind", "id"], columns, Origin(tickers.origin.file, len(ends)), "actions")


def _table(path: Path, header: str) -> Rows | None:
    """The first columns of a file that has no header, if the file exists and has rows."""
    if not path.is_file():
        return None
    try:
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as member:
                text = member.read(2**26)
        else:
            text = path.read_bytes()
    except (OSError, IndexError, zipfile.BadZipFile) as error:
        raise DataError(f"cannot read {path}: {error}") from None
    if not text.strip():
        return None
    roles = header.split(",")
    spare = [f"spare{place}" for place in range(len(roles), text.splitlines()[0].count(b",") + 1)]
    options = Options.of({}).model_copy(update={"header": ",".join(roles + spare), "separator": ","})
    (sheet,) = read_delimited(text, str(path), "", options, [])
    numeric = [place for place, role in enumerate(roles) if role not in ("date", "symbol")]
    numbers = dict(zip(numeric, to_numbers(sheet, numeric, options), strict=True))
    columns = {role: numbers.get(place, sheet.columns[place]) for place, role in enumerate(roles)}
    return Rows(columns | {"date": to_dates(columns["date"], "date", sheet.origin, options)}, sheet.origin)
