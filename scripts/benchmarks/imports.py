"""Importing CSV files and loading the result, beside pandas reading the same files."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import Figure, best_of
from nextopen import read_dataset
from nextopen.feeds import import_data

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
    frames, out = dict(histories()), folder / "imported"
    for name, left_out, targets in (("plain", ["Adj Close"], (1.5, 2)), ("adjusted", [], (2, 2))):
        long, each = folder / f"{name}.csv", folder / name
        pd.concat(frames, names=["Symbol"]).swaplevel().sort_index().drop(columns=left_out).to_csv(long)
        each.mkdir(exist_ok=True)
        for symbol, frame in frames.items():
            frame.drop(columns=left_out).to_csv(each / f"{symbol}.csv")

        extra = "" if left_out else ", recovering dividends from an adjusted close"
        pandas, ours = alternately(partial(pd.read_csv, long), partial(import_data, long, out=out))
        yield Figure(f"Import 3 million CSV rows{extra}", ours, pandas, "pandas.read_csv", targets[0])
        if left_out:
            yield Figure("Load the result", best_of(5, partial(read_dataset, out)), pandas, "pandas.read_csv", 1 / 5)
        pandas, ours = alternately(partial(read_each, each), partial(import_data, each, out=out))
        yield Figure(f"Import 500 files of one symbol each{extra}", ours, pandas, "pandas.read_csv", targets[1])


def read_each(folder: Path) -> list[pd.DataFrame]:
    return [pd.read_csv(file) for file in folder.iterdir()]


def alternately(*jobs: Callable[[], object]) -> list[float]:
    """The best time of each, taking turns, so that a busy spell slows them alike."""
    return np.min([[best_of(1, job) for job in jobs] for _ in range(5)], axis=0).tolist()
