"""The seeded prices that Nextopen and its peers all trade, and the peers' own environments."""

from __future__ import annotations

import os
import subprocess
import venv
from pathlib import Path

import numpy as np

from nextopen import write_dataset
from nextopen.market.dataset import About, BarTable, CharacteristicTable, Dataset, Text

SCRIPTS = Path(__file__).parent.parent
PEERS = {"vectorbt": ["vectorbt", "vectorbt-rust"], "cvxportfolio": ["cvxportfolio"], "zipline": ["zipline-reloaded"]}
PEERS["polars-bt"] = ["polars-bt", "numpy"]
PEERS["nextopen-0.1"] = [f"git+{SCRIPTS.parent.resolve().as_uri()}@321fb07"]
PEERS["universal-portfolios"] = ["universal-portfolios", "six"]  # It imports six without requiring it.


def peer_python(name: str) -> Path:
    """Each peer pins other versions of numpy and pandas, so each is installed on its own, on first use."""
    home = Path(os.environ.get("NEXTOPEN_PEERS", SCRIPTS.parent / ".peers")) / name
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        venv.create(home, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[name]], check=True)
        (home / "ready").touch()
    return python


def prices(assets: int, days: int) -> tuple[np.ndarray, np.ndarray]:
    """Opens and closes in cents, a row for each day: random walks around 100, pulled back so that they stay sane."""
    rng = np.random.default_rng(assets)
    opens, closes, level = np.empty((days, assets)), np.empty((days, assets)), np.zeros(assets)
    for day in range(days):
        opens[day] = level = 0.9998 * level + rng.normal(0, 0.005, assets)
        closes[day] = level = level + rng.normal(0, 0.014, assets)
    return (100 * np.exp(opens)).round(2), (100 * np.exp(closes)).round(2)


def workload(assets: int, days: int, shares: bool = False) -> Dataset:
    opens, closes = prices(assets, days)
    dates = np.busday_offset("1975-01-02", np.arange(days))
    symbols = Text(np.arange(assets, dtype=np.int32), [f"A{number:05d}" for number in range(assets)])
    bars = BarTable(
        np.repeat(dates, assets),
        Text(np.tile(symbols.codes, days), symbols.names),
        opens.ravel(),
        closes.ravel(),
        volume=np.full(opens.size, 1e9),
    )
    counts, yearly = np.random.default_rng(0).lognormal(18, 1, assets).round(), dates[::250]
    reports = Text(np.tile(symbols.codes, len(yearly)), symbols.names)
    table = CharacteristicTable(np.repeat(yearly, assets), reports, {"shares": np.tile(counts, len(yearly))})
    return Dataset(bars, characteristics=table if shares else None, about=About(calendar="24/5", synthetic=True))


def write_workload(folder: Path, assets: int, days: int, shares: bool = False) -> Path:
    return write_dataset(workload(assets, days, shares), folder)
