"""From format 1 of a paper account's state, which mirrored private attributes, to the typed format 2."""

from __future__ import annotations

from typing import Any

import numpy as np

from nextopen.support import codec

_SHEET_ROWS = ("shares", "price", "net_cash", "target_weight", "target_shares", "reason")


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    assets = state["assets"]
    names = dict(zip(assets["numbers"].tolist(), zip(assets["keys"], assets["symbols"], strict=True), strict=True))
    run = _run(state["trader"], names)
    positions = run["books"]["broker"]["positions"]
    quotes = {"assets": positions["asset"], "closes": positions["price"], "usual_volume": positions["price"] * np.nan}
    return {"run": run, "quotes": quotes}


def _run(trader: dict[str, Any], names: dict[int, tuple[str, str]]) -> dict[str, Any]:
    def named(numbers: np.ndarray) -> dict[str, Any]:
        kept = [number for number in numbers.tolist() if number in names]
        ids, symbols = ([names[number][part] for number in kept] for part in (0, 1))
        return {"numbers": np.array(kept, np.int64), "ids": ids, "symbols": symbols}

    own, broker, rules = trader["own"], trader["broker"], trader["rules"]
    books = {
        "date": str(np.datetime64(broker["book"]["today"], "D")),
        "assets": named(broker["known"]),
        "broker": _broker(broker),
        "benchmark": own["benchmark"],
    }
    flags = ("spec", "labels", "characteristics_used", "trading_from", "ready", "said_warming_up", "has_ordered")
    return {name: own[name] for name in flags} | {
        "agent": codec.encode(trader["agent"]),
        "books": books,
        "pays_costs": True,  # Format 1 did not say. The agent does, before any shadow's day is worked out again.
        "rules": rules and {{"assets": "ids", "noticed": "said_long_only"}.get(k, k): v for k, v in rules.items()},
        "generator": trader["rng"],
        "announced": named(trader["announced"][0]),
        "children": {name: _run(child, names) for name, child in trader["children"].items()},
    }


def _broker(state: dict[str, Any]) -> dict[str, Any]:
    book, own = state["book"], state["broker"]
    return {
        "known": state["known"],
        "positions": {"asset": state["assets"], **dict(zip(_SHEET_ROWS, state["sheet"], strict=True))},
        "universe": state["universe"],
        "unpaid": state["unpaid"],
        "epoch_day": book["today"],
        "cash": book["cash"],
        "said_no_pay_dates": book["said_no_pay_dates"],
        **{name.lstrip("_"): value for name, value in own.items()},
    }
