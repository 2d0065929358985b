"""A dataset's labels and series, which are stored so that attribution needs nothing but the database."""

from __future__ import annotations

import sqlite3

import numpy as np

from nextopen.market.market import Market


def store_labels(driver: sqlite3.Connection, dataset_id: int, market: Market) -> None:
    if not _has_rows(driver, "label_rows", dataset_id):
        driver.executemany(f"INSERT INTO label_rows VALUES ({dataset_id:d}, ?, ?, ?, ?)", _label_rows(market))


def store_series(driver: sqlite3.Connection, dataset_id: int, market: Market) -> None:
    if not _has_rows(driver, "series_rows", dataset_id):
        driver.executemany(f"INSERT INTO series_rows VALUES ({dataset_id:d}, ?, ?, ?)", _series_rows(market))


def replace_labels_and_series(driver: sqlite3.Connection, dataset_id: int, market: Market) -> None:
    """For the data of paper accounts, which grows and changes."""
    for table in ("label_rows", "series_rows"):
        driver.execute(f"DELETE FROM {table} WHERE dataset_id = ?", [dataset_id])
    store_labels(driver, dataset_id, market)
    store_series(driver, dataset_id, market)


def _has_rows(driver: sqlite3.Connection, table: str, dataset_id: int) -> bool:
    return bool(driver.execute(f"SELECT 1 FROM {table} WHERE dataset_id = ?", [dataset_id]).fetchone())


def _label_rows(market: Market) -> list[tuple[object, ...]]:
    """A row for each day on which an asset got a label, or another one."""
    rows: list[tuple[object, ...]] = []
    for name in market.characteristics.labels:
        codes = market.characteristics[name]
        is_new = codes != np.roll(codes, 1)
        is_new[market.daily.bounds[:-1]] = True
        slots = np.flatnonzero(is_new & ~np.isnan(codes))
        assets, days = market.daily.locate(slots)
        texts = market.characteristics.decoded(name, codes[slots])
        rows += [
            (name, market.assets.keys[asset], market.epoch_days[day], text)
            for asset, day, text in zip(assets.tolist(), days.tolist(), texts.tolist(), strict=True)
        ]
    return rows


def _series_rows(market: Market) -> list[tuple[object, ...]]:
    """The values as they were published, within the market's dates. Carried forward, a return would count twice."""
    if (table := market.dataset.series) is None:
        return []
    days, inside = table.date.view(np.int64), (market.dates[0] <= table.date) & (table.date <= market.dates[-1])
    rows: list[tuple[object, ...]] = []
    for name, values in table.values.items():
        known = inside & ~np.isnan(values)
        rows += [(name, *row) for row in dict(zip(days[known].tolist(), values[known].tolist(), strict=True)).items()]
    return rows
