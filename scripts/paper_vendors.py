"""Follow real stocks in files that are rebuilt each evening as Yahoo would serve them, and compare with a replay.

    python scripts/paper_vendors.py DATASET

DATASET has prices as traded, with their splits and dividends.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from messy.vendors import LAYOUTS, vendors_file

import nextopen
from nextopen import paper
from nextopen.feeds.downloads.frames import frame_of
from nextopen.market.dataset import parse_ratio

SYMBOLS = ("AAPL", "EOG", "JNJ", "KO", "MA", "MSFT", "UNP", "XOM")  # Four of them split in 2014.
AGENTS, TOLERANCE = ("equal", "hold"), 1e-4


def histories(dataset: Path, first: str) -> dict[str, pd.DataFrame]:
    data = nextopen.read_dataset(dataset)
    bars, actions = frame_of(data.bars), frame_of(data.actions)
    actions["ratio"] = [float(parse_ratio(text) or 1) for text in actions["ratio"]]
    daily = actions.groupby(["symbol", "date"]).agg({"ratio": "prod", "amount": "sum"})
    bars = bars[bars["symbol"].isin(SYMBOLS) & (bars["date"] >= first)].join(daily, on=["symbol", "date"])
    return {str(symbol): own.fillna({"ratio": 1, "amount": 0}) for symbol, own in bars.groupby("symbol")}


def follow(stocks: dict[str, pd.DataFrame], layout: str, start: str, end: str, folder: Path) -> bool:
    data, db = folder / "data", folder / "nextopen.db"
    data.mkdir()
    days = next(iter(stocks.values()))["date"]
    days = days[days.between(start, end)].sort_values()
    for day in days:
        for symbol, own in stocks.items():
            known = own[own["date"] <= day].sort_values("date")
            columns = (known[name].to_numpy() for name in ("open", "close", "ratio", "amount"))
            frame = vendors_file(layout, pd.DatetimeIndex(known["date"]), *columns)
            frame.to_csv(data / f"{symbol}.csv", index=False, float_format="%.6f")
        for agent in AGENTS if day == days.iloc[0] else ():
            paper.start(agent, data, agent, db=db)
        paper.run(db=db)
    ours, replayed = nextopen.load(db=db).wealth, nextopen.replay(data, AGENTS, start=start).wealth
    gap = float(np.max(abs(ours.reindex_like(replayed).to_numpy() / replayed.to_numpy() - 1)))
    corrections = len(nextopen.sql("SELECT * FROM corrections", db=db))
    print(f"{layout}: {len(stocks)} stocks, {len(ours)} days, widest gap {gap:.1e}, corrections {corrections}")
    return gap <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--start", default="2014-01-02")
    parser.add_argument("--end", default="2014-12-31")
    options, results = parser.parse_args(), []
    stocks = histories(options.dataset, str(np.datetime64(options.start) - np.timedelta64(365, "D")))
    for layout in options.layout:
        with tempfile.TemporaryDirectory() as folder:
            results.append(follow(stocks, layout, options.start, options.end, Path(folder)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
