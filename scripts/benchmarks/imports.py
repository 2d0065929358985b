"""Importing CSV files and loading the result, beside pandas reading the same files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Figure, best_of
from nextopen import read_dataset
from nextopen.market.files import import_data

SYMBOLS, DAYS = 500, 6000


def histories() -> Iterator[tuple[str, pd.DataFrame]]:
    """Each symbol's file as Yahoo's site gave it: the dividends show only in the adjusted close."""
    rng = np.random.default_rng(0)
    dates = pd.bdate_range("2000-01-03", periods=DAYS).strftime("%Y-%m-%d")
    for number in range(SYMBOLS):
        close = 100 * np.exp(rng.normal(0.0003, 0.012, DAYS).cumsum())
        opening = close * np.exp(rng.normal(0, 0.008, DAYS))
        high, low = 1.005 * np.maximum(opening, close), 0.995 * np.minimum(opening, close)
        frame = pd.DataFrame({"Open": opening, "High": high, "Low": low, "Close": close}, dates).round(2)
        frame["Adj Close"] = (frame["Close"] * 0.995 ** (np.arange(DAYS)[::-1] // 63)).round(6)
        frame["Volume"] = rng.integers(10**5, 10**7, DAYS)
        yield f"S{number:03}", frame.rename_axis("Date")


def run(folder: Path) -> Iterator[Figure]:
    frames, long, vendor, each = dict(histories()), folder / "long.csv", folder / "vendor.csv", folder / "each"
    table = pd.concat(frames, names=["Symbol"]).swaplevel().sort_index()
    table.drop(columns="Adj Close").to_csv(long)
    table.to_csv(vendor)
    each.mkdir(exist_ok=True)
    for symbol, frame in frames.items():
        frame.to_csv(each / f"{symbol}.csv")
    del frames, table

    out = folder / "imported"
    for name, source, at_most in (
        ("Import 3 million CSV rows", long, 1.5),
        ("Import them with dividends to recover from an adjusted close", vendor, 1.5),
        ("Import 500 files of one symbol each, likewise", each, 2),
    ):
        files = sorted(source.iterdir()) if source.is_dir() else [source]
        pandas = best_of(3, lambda files=files: [pd.read_csv(file) for file in files])
        yield Figure(name, best_of(3, partial(import_data, source, out=out)), pandas, "pandas.read_csv", at_most)
        if source == long:
            yield Figure("Load the result", best_of(3, partial(read_dataset, out)), pandas, "pandas.read_csv", 1 / 5)
