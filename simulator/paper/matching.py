"""Find an account's assets again in a dataset that has grown, and perhaps been rewritten, since its last day."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nextopen.market.assets import Assets, Listing
from nextopen.market.dataset import Ints
from nextopen.market.market import Market


@dataclass(frozen=True)
class Matching:
    assets: Assets  # the market's under the account's own ids, then those that the data has lost
    numbers: dict[int, int]  # from the asset numbers in the saved state
    aliases: dict[str, str]  # the dataset's id: the account's, where a backfill has changed it
    vanished: dict[int, str]  # assets with no trace left in the data, and their symbols
    joined: dict[int, int]  # assets that a rename, learnt late, has shown to be another that we know


def describe(assets: Assets, known: Ints, day: int, aliases: dict[str, str]) -> dict[str, Any]:
    """What `match` will need."""
    return {
        "numbers": known,
        "keys": [assets.keys[asset] for asset in known.tolist()],
        "symbols": assets.listing_symbols[assets.listing_on(known, day)].tolist(),
        "aliases": aliases,
    }


def match(saved: dict[str, Any], market: Market, day: int) -> Matching:
    """By id or, as an id names the first bar, which a vendor may add or drop, by the symbol on the last day booked."""
    assets = market.assets
    aliases = {key: own for key, own in saved["aliases"].items() if key in assets.by_key}
    by_key = {aliases.get(key, key): asset for asset, key in enumerate(assets.keys) if assets.first[asset] <= day}
    entries = list(zip(saved["numbers"].tolist(), saved["keys"], saved["symbols"], strict=True))
    numbers = {old: by_key[key] for old, key, _ in entries if key in by_key}
    taken, lost, vanished, joined = set(numbers.values()), list[tuple[str, str]](), {}, {}
    for old, key, symbol in entries:
        if old in numbers:
            continue
        owners = [item.asset for item in assets.by_symbol.get(symbol, []) if item.start <= day <= item.stop]
        if free := [asset for asset in owners if asset not in taken]:
            numbers[old], aliases[assets.keys[free[0]]] = free[0], key
            taken.add(free[0])
            continue
        numbers[old] = len(assets) + len(lost)
        lost.append((key, symbol))
        if owners:
            joined[numbers[old]] = owners[0]
        else:
            vanished[numbers[old]] = symbol
    if aliases or lost:
        today = np.full(len(lost), day)
        assets = replace(
            assets,
            keys=[aliases.get(key, key) for key in assets.keys] + [key for key, _ in lost],
            first=np.concatenate([assets.first, today]),
            ended=np.concatenate([assets.ended, today + 1]),
            abandoned=np.concatenate([assets.abandoned, today < 0]),
            listings=assets.listings
            + [Listing(len(assets) + k, symbol, day, day + 1) for k, (_, symbol) in enumerate(lost)],
        )
    return Matching(assets, numbers, aliases, vanished, joined)
