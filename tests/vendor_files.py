"""A made-up company's true history, the ways in which vendors would write it, and total return worked out by hand."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd


def company(seed, days=500, splits=(2, 7, 1.5, 0.1)):
    """Prices in whole cents, as traded, with quarterly dividends and two splits."""
    rng = np.random.default_rng(seed)
    split, dividend = np.ones(days), np.zeros(days)
    split[[days // 3 + seed % 7, 2 * days // 3]] = rng.choice(splits, 2, replace=False)
    opens, closes, close = [], [], 900.0
    for day in range(days):
        close /= split[day]
        if day % 63 == 40:
            dividend[day] = round(close * 0.008, 2)
        opens.append(round((close - dividend[day]) * math.exp(rng.normal(0, 0.006)), 2))
        closes.append(close := round(opens[-1] * math.exp(rng.normal(0, 0.012)), 2))
    columns = {"open": opens, "close": closes, "volume": 8400.0, "dividend": dividend, "split": split}
    return pd.DataFrame(columns, pd.bdate_range("2015-01-05", periods=days, name="date"))


def later(factors):
    return factors[::-1].cumprod()[::-1].shift(-1, fill_value=1.0)


def adjusted_close(true):
    """Yahoo's way: earlier prices shrink by the dividend's share of the close before it."""
    return true.close * later((1 - true.dividend * true.split / true.close.shift()).fillna(1) / true.split)


def split_adjusted(true):
    factor = later(true.split)
    scaled = {name: true[name] / factor for name in ("open", "close", "dividend")}
    return true.assign(**scaled, volume=true.volume * factor)


def yfinance(true, auto_adjust=False):
    frame = split_adjusted(true)
    shrink = adjusted_close(true) / frame.close if auto_adjust else 1
    prices = {"Open": frame.open * shrink, "Close": frame.close * shrink}
    prices |= {} if auto_adjust else {"Adj Close": adjusted_close(true)}
    events = {"Volume": frame.volume, "Dividends": frame.dividend, "Stock Splits": frame.split.replace(1, 0)}
    single = pd.DataFrame(prices).astype("float32").astype(float)
    return single.assign(**events).tz_localize("America/New_York").rename_axis("Date")


def true_growth(true):
    return (true.split * (true.close + true.dividend) / true.close.shift()).iloc[1:]


def bars_of(dataset, symbol=None):
    bars = dataset.bars
    columns = {name: values for name in ("open", "close", "volume") if (values := getattr(bars, name)) is not None}
    frame = pd.DataFrame({"date": bars.date.astype(str), "symbol": bars.symbol.tolist()} | columns)
    frame = frame.sort_values(["symbol", "date"], ignore_index=True)
    return frame if symbol is None else frame[frame.symbol == symbol].set_index("date")


def actions_of(dataset, symbol=None):
    """(date, kind, ratio or amount), in order."""
    if (table := dataset.actions) is None:
        return []
    return sorted(
        (str(table.date[row]), table.kind[row], table.ratio[row] or float(table.amount[row]))
        for row in range(len(table.date))
        if symbol in (None, table.symbol[row])
    )


def growth(dataset, symbol):
    """What each day multiplies a holding by, with dividends reinvested at the close."""
    close = bars_of(dataset, symbol).close
    shares, cash = pd.Series(1.0, close.index), pd.Series(0.0, close.index)
    for date, kind, value in actions_of(dataset, symbol):
        if kind == "split":
            shares[date] *= float(Fraction(value))
        elif kind == "dividend":
            cash[date] += value
    return (shares * (close + cash) / close.shift()).iloc[1:]
