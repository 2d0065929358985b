"""Random true histories, each vendor's way of writing them, and the faults that vendors have shipped."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from vendor_files import growth, later, split_adjusted, true_growth

from nextopen import DataError, read_dataset

DAYS = 420
SPLIT, SPECIAL, CRASH = 130, 230, 330  # Each event is within 20 days after its mark.


def history(rng):
    """Fat-tailed prices in cents, with dividends, a split, often a large payout, and often a real crash."""
    volatility, quarterly = rng.uniform(0.008, 0.03), rng.uniform(0.002, 0.012)
    nights, days = volatility * rng.standard_t(5, (2, DAYS)) * [[0.35], [0.7]]
    split, yields, volume = np.ones(DAYS), np.zeros(DAYS), 1e6 * rng.lognormal(0, 0.35, DAYS)
    yields[rng.integers(25, 60) :: 63] = quarterly
    split[SPLIT + rng.integers(20)] = rng.choice([2, 3, 1.5, 4, 7, 0.5, 0.1])
    if rng.random() < 0.5:
        yields[day := SPECIAL + rng.integers(20)] = rng.uniform(0.1, 0.5)
        split[day] = rng.choice([1, 0.8, 0.5, 2])
    if rng.random() < 0.5:
        day, left = CRASH + rng.integers(20), rng.choice([rng.uniform(0.05, 0.5), 1 / 2, 1 / 3, 1 / 4, 1 / 10])
        (nights if rng.random() < 0.7 else days)[day] = np.log(left)
        volume[day:] *= 1 + rng.uniform(10, 60) * 0.6 ** np.arange(DAYS - day)
    rows, close = [], rng.uniform(150, 900)
    for day in range(DAYS):
        dividend = round(close / split[day] * yields[day], 2)
        opening = round((close / split[day] - dividend) * np.exp(nights[day]), 2)
        rows.append((opening, close := round(opening * np.exp(days[day]), 2), dividend))
    frame = pd.DataFrame(rows, pd.bdate_range("2015-01-05", periods=DAYS, name="date"), ["open", "close", "dividend"])
    return frame.assign(volume=(volume * split.cumprod()).round(), split=split)


def adjusted(true):
    """Dividends are taken off the last close, as Yahoo does, or reinvested, as CRSP does, where the two differ much."""
    deducted = 1 - true.dividend * true.split / true.close.shift()
    factors = deducted.where(
        (deducted > 0.97) & (true_growth(true) > 0.85), true.close / (true.close + true.dividend)
    ).fillna(1)
    return true.close * later(factors / true.split)


def yahoo(true, drop=(), adjust=False):
    frame = split_adjusted(true).assign(adj=adjusted(true), split=true.split.replace(1, 0))
    if adjust:
        frame = frame.assign(open=frame.open * frame.adj / frame.close, close=frame.adj)
    frame[["open", "close", "adj"]] = frame[["open", "close", "adj"]].astype("float32").astype(float)
    return frame.drop(columns=list(drop)).rename(columns={"adj": "adj_close", "split": "Stock Splits"})


QUOTES = ["open", "close", "volume"]
CONVENTIONS = {
    "as traded": lambda true: true,
    "Quandl": lambda true: true.assign(adj_close=adjusted(true).round(6)),
    "Yahoo before 2017": lambda true: true[QUOTES].assign(adj_close=adjusted(true).round(6)),
    "Yahoo's site": lambda true: yahoo(true, ["dividend", "split"]).round(6),
    "yfinance": yahoo,
    "yfinance without Adj Close": lambda true: yahoo(true, ["adj"]),
    "yfinance, adjusted": lambda true: yahoo(true, ["adj"], adjust=True),
    "zipline": lambda true: split_adjusted(true).round(5),
    "Stooq": lambda true: yahoo(true, ["adj", "dividend", "split"], adjust=True).round(5),
    "Tushare": lambda true: true[QUOTES].assign(
        pre_close=(true.close / adjusted(true) * adjusted(true).shift()).round(2)
    ),
    "returns": lambda true: true[QUOTES].assign(total_return=(true_growth(true) - 1).round(6)),
}


def _split_column(frame):
    return "split" if "split" in frame else "Stock Splits"


def _listed(frame, column):
    """The row of the first split, or of the second dividend."""
    values = frame[column].to_numpy()
    return np.flatnonzero(values)[1] if column == "dividend" else np.flatnonzero((values != 0) & (values != 1))[0]


def _relist(frame, column, rng, keep):
    day, place = _listed(frame, column), frame.columns.get_loc(column)
    other = day + rng.choice([-5, -3, -2, -1, 1, 2, 3, 5])
    frame.iloc[other, place] = frame.iloc[day, place] + (frame.iloc[other, place] if column == "dividend" else 0)
    frame.iloc[day, place] = frame.iloc[day, place] if keep else (column == "split" and 1.0) or 0.0


def _scale(frame, rows, factor, columns=("open", "close", "adj_close", "dividend")):
    frame.iloc[rows, frame.columns.isin(columns)] *= factor


def _wrong_scale(frame, rng, start, stop, power):
    day = _listed(frame, "Stock Splits")
    rows, factor = slice(0 if start is None else day + start, day + stop), frame["Stock Splits"].iloc[day] ** power
    _scale(frame, rows, factor)
    _scale(frame, rows, 1 / factor, ["volume"])


def _gain_in_dividend(frame, rng):
    day = (frame.dividend / frame.close).argmax()
    frame["Capital Gains"] = np.where(np.arange(len(frame)) == day, 0.9 * frame.dividend, 0)
    _scale(frame, slice(day), max(1 - frame["Capital Gains"].iloc[day] / frame.close.iloc[day], 0.1), ["adj_close"])


def _adjusted_close_slips(frame, rng):
    _scale(frame, slice(_listed(frame, "dividend")), rng.choice([0.98, 1.02, 0.85, 1.15, 2, 0.5]), ["adj_close"])


def _zeros(frame, rng):
    frame.iloc[rng.integers(2, 20), frame.columns.isin(["open", "close", "adj_close", "volume"])] = 0
    frame.iloc[21, frame.columns.get_loc("volume")] = -1


SPLITS, DIVIDENDS = {"split", "Stock Splits"}, {"dividend"}
# Each fault, with sets of columns. A convention can have the fault if it has one column of each set.
FAULTS = {
    "none": (lambda frame, rng: None,),
    "split dated wrongly": (lambda frame, rng: _relist(frame, _split_column(frame), rng, keep=False), SPLITS),
    "split listed twice": (lambda frame, rng: _relist(frame, _split_column(frame), rng, keep=True), SPLITS),
    "split upside down": (lambda frame, rng: frame.update({"split": 1 / frame.split}), {"split"}, {"adj_close"}),
    "split in percent": (lambda frame, rng: _scale(frame, _listed(frame, "split"), 100, ["split"]), {"split"}),
    "split not applied": (lambda frame, rng: _wrong_scale(frame, rng, None, rng.integers(-8, 9), 1), {"Stock Splits"}),
    "split applied twice": (lambda frame, rng: _wrong_scale(frame, rng, None, 0, -1), {"Stock Splits"}),
    "split patchy": (
        lambda frame, rng: _wrong_scale(frame, rng, -rng.integers(4, 8), rng.integers(-3, 2), 1),
        {"Stock Splits"},
    ),
    "dividend dated wrongly": (lambda frame, rng: _relist(frame, "dividend", rng, keep=False), DIVIDENDS),
    "dividend listed twice": (lambda frame, rng: _relist(frame, "dividend", rng, keep=True), DIVIDENDS),
    "dividend in pence": (lambda frame, rng: _scale(frame, _listed(frame, "dividend"), 100, ["dividend"]), DIVIDENDS),
    "all dividends in pence": (lambda frame, rng: _scale(frame, slice(None), 100, ["dividend"]), DIVIDENDS),
    "gain counted twice": (_gain_in_dividend, {"Stock Splits"}, {"adj_close"}),
    "adjusted close slips": (_adjusted_close_slips, DIVIDENDS, {"adj_close"}),
    "close misprinted": (
        lambda frame, rng: _scale(frame, rng.integers(2, 20), rng.choice([0.1, 0.7, 1.3, 10]), ["close"]),
        {"adj_close"},
    ),
    "change of unit": (
        lambda frame, rng: _scale(
            frame, slice(rng.integers(70, 110)), rng.choice([100, 0.01]), ["open", "close", "adj_close", "dividend"]
        ),
        SPLITS,
    ),
    "marks for no value": (_zeros, {"adj_close", *SPLITS}),
}


class Trial(NamedTuple):
    convention: str
    fault: str
    outcome: str  # right, refused or wrong
    detail: str


def trial(seed):
    """Write one history in one convention with one fault, and read it back."""
    rng = np.random.default_rng(seed)
    true, convention = history(rng), list(CONVENTIONS)[seed % len(CONVENTIONS)]
    frame = CONVENTIONS[convention](true).copy()
    fault = rng.choice([name for name, (_, *needs) in FAULTS.items() if all(need & set(frame) for need in needs)])
    FAULTS[fault][0](frame, rng)
    try:
        ours = growth(read_dataset(frame, symbol="X"), "X")
    except DataError as error:
        return Trial(convention, fault, "refused", str(error))
    error = abs(ours.prod() / true_growth(true).prod() - 1)
    if fault == "none":
        error = max(error, np.abs(ours.to_numpy() / true_growth(true).to_numpy() - 1).max())
    return Trial(convention, fault, "right" if error < 0.005 else "wrong", f"off by {error:.2%}")
