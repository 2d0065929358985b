"""vectorbt on a sweep's weight tables, in its own environment: python vectorbt_sweep.py INPUTS.npz

Prints the seconds that it took to turn the tables into equity curves, and each curve's last value. Imports, warming
up and making the tables are not timed. It gets its fastest engine, and one table at a time so that memory is no limit.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import vectorbt


def weight_table(caps: np.ndarray, p: float) -> np.ndarray:
    """Each day's row is what the previous close decided."""
    powers = caps[:-1] ** p
    return np.vstack([np.full(caps.shape[1], np.nan), powers / powers.sum(axis=1, keepdims=True)])


def equity(opens: np.ndarray, closes: pd.DataFrame, weights: np.ndarray) -> pd.Series:
    return vectorbt.Portfolio.from_orders(
        closes,
        size=weights,
        size_type="targetpercent",
        price=opens,
        fees=0.001,
        init_cash=1_000_000,
        group_by=True,
        cash_sharing=True,
        call_seq="auto",  # sell first, so that there is cash to buy with
    ).value()


def main() -> None:
    vectorbt.settings["engine"] = "rust"
    inputs = np.load(sys.argv[1])
    opens, closes, caps = inputs["opens"], pd.DataFrame(inputs["closes"]), inputs["closes"] * inputs["shares"]
    equity(opens, closes, weight_table(caps, 1))
    seconds, finals = 0.0, []
    for p in inputs["powers"]:
        weights = weight_table(caps, p)
        started = time.perf_counter()
        finals.append(equity(opens, closes, weights).iloc[-1])
        seconds += time.perf_counter() - started
    print(json.dumps({"seconds": seconds, "finals": finals}))


if __name__ == "__main__":
    main()
