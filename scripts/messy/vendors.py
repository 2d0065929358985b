"""Prices as traded, rewritten in the layouts that Yahoo and yfinance serve."""

from __future__ import annotations

import numpy as np
import pandas as pd

from nextopen.market.dataset import Floats

# The site's download, adjusted prices alone, and yfinance's history() with and without auto_adjust.
LAYOUTS = ("yahoo", "adjusted", "yfinance", "yfinance unadjusted")


def vendors_file(
    layout: str, days: pd.DatetimeIndex, opens: Floats, closes: Floats, splits: Floats, dividends: Floats
) -> pd.DataFrame:
    """What a vendor serves on the last of these days, from prices as traded."""

    def later(factors: Floats) -> Floats:
        return np.append(np.cumprod(factors[::-1])[::-1], 1)[1:]

    shares, payouts = later(splits), later(np.append(1, 1 - dividends[1:] * splits[1:] / closes[:-1]))
    scale = payouts / shares if layout in ("adjusted", "yfinance") else 1 / shares
    frame = pd.DataFrame({"Date": days, "Open": opens * scale, "Close": closes * scale, "Volume": 1e6 * shares})
    if layout in ("yahoo", "yfinance unadjusted"):
        frame["Adj Close"] = closes * payouts / shares
    if layout.startswith("yfinance"):
        frame["Dividends"], frame["Stock Splits"] = dividends / shares, np.where(splits == 1, 0, splits)
    return frame
