"""Small markets with known returns, and a look at what agents ordered in them."""

import numpy as np
import pandas as pd

import nextopen
from nextopen.market.dataset import BarTable, Dataset, Text

FIRST_DAY = "2024-01-01"  # a Monday


def market_of(returns, symbols=None, **tables):
    """Weekdays whose returns, from the second day on, are the rows given. NaN is a day without a bar."""
    returns = np.vstack([np.zeros(np.shape(returns)[1]), returns])
    symbols = symbols or [f"S{number:03}" for number in range(returns.shape[1])]
    closes = 100 * np.nancumprod(1 + returns, axis=0)
    day, asset = np.nonzero(~np.isnan(returns))
    dates = np.busday_offset(FIRST_DAY, day)
    return Dataset(BarTable(dates, Text(asset.astype(np.int32), symbols), None, closes[day, asset]), **tables)


def factor_returns(days, assets, seed=0):
    rng = np.random.default_rng(seed)
    common = rng.normal(0.0004, 0.01, (days, 1)) * rng.uniform(0.5, 1.5, assets)
    return common + rng.standard_t(6, (days, assets)) * rng.uniform(0.004, 0.02, assets)


def run(data, agents, **settings):
    """As in the papers: trading is free, and takes place at the close that it was decided on."""
    papers = {"cost_bps": 0, "closes_only_fill": "previous-close", "targets": True}
    results = nextopen.replay(data, agents, **papers | settings)
    assert not results.errors
    return results


def targets(results):
    """The weights ordered, by date and symbol."""
    table = results.targets.astype({"symbol": str})
    return table.pivot(index="date", columns="symbol", values="weight").fillna(0.0)


def signal(results, name):
    rows = results.signals[results.signals["name"] == name]
    return pd.Series(rows["value"].tolist(), rows["date"])


def days_of(dates):
    return sorted({str(date)[5:10] for date in dates})


class Script(nextopen.Agent):
    """Gives the answers listed by the day's number, and otherwise `usual`."""

    answers: dict = {}  # noqa: RUF012 (each run has its own copy)
    usual: list | None = None

    def on_close(self, day):
        return self.answers.get(day.history, self.usual)
