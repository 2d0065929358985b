"""Collects a run's rows, to hand them over a batch of whole days at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from nextopen.brokers.base import Broker, Ledger, Statement
from nextopen.market.dataset import Floats
from nextopen.market.events import Roster
from nextopen.market.market import Market
from nextopen.storage.batches import BULK, COLUMNS, Batch, Profit
from nextopen.storage.runs import Standing

NoticeSource = Literal["broker", "agent", "run"]

# Fills are copied into large chunks, since fresh memory is much cheaper in large pieces.
SMALLEST_CHUNK, LARGEST_CHUNK = 2**10, 2**18
FILL_WIDTH = 1 + len(COLUMNS["fills"])  # A user's broker may leave out the last column, the weight aimed at.


class Journal(Ledger):
    """Keeps equity, notices and fits, which is enough to rank the points of a sweep, and drops everything else."""

    def __init__(self) -> None:
        self.day = -1  # The last day that was begun.
        self.todays_fills: list[Floats] = []
        self.clear()

    def clear(self) -> None:
        self.blocks: dict[str, list[tuple[int, Floats]]] = {table: [] for table in BULK}
        self.rows: dict[str, list[tuple[Any, ...]]] = {table: [] for table in COLUMNS if table not in BULK}
        self.profits: list[Profit] = []
        self.bulk_rows = 0

    def equity(self, statement: Statement, benchmark: float) -> None:
        self.rows["equity"].append((self.day, *statement, benchmark))

    def funding(self, deposit: float, wealth: float, cash_rate: float) -> None:
        self.rows["funding"].append((self.day, deposit, wealth, cash_rate))

    def notice(self, asset: int, kind: str, detail: str, source: NoticeSource = "broker") -> None:
        self.rows["notices"].append((self.day, asset, kind, detail, source))

    def fit(self, kind: str, text: str) -> None:
        self.rows["fits"].append((self.day, kind, text))

    def fills(self, rows: Floats) -> None:
        self.todays_fills.append(rows.copy())

    def cash_flow(self, asset: int, kind: str, amount: float) -> None:
        pass

    def share_flow(self, asset: int, kind: str, quantity: float) -> None:
        pass

    def profit(self, asset: int, amount: float) -> None:
        pass

    def signals(self, asset: int, values: Mapping[str, float | str]) -> None:
        """Record values that the agent logged."""

    def positions(self, broker: Broker) -> None:
        """Record the holdings at the close of `self.day`."""

    def target(self, weights: Floats, broker: Broker, universe: Roster) -> None:
        """Record tomorrow's weights."""

    def drain(self, market: Market, broker: Broker, standing: Standing) -> Batch:
        batch = Batch(market, self.day, self.blocks, self.rows, self.profits, standing)
        self.clear()
        return batch


class ShadowJournal(Journal):
    """The journal of a shadow account. It drops everything except fits, which it passes to the parent run."""

    def __init__(self, parent: Journal) -> None:
        super().__init__()
        self._parent = parent

    def equity(self, statement: Statement, benchmark: float) -> None:
        pass

    def funding(self, deposit: float, wealth: float, cash_rate: float) -> None:
        pass

    def notice(self, asset: int, kind: str, detail: str, source: NoticeSource = "broker") -> None:
        pass

    def fit(self, kind: str, text: str) -> None:
        self._parent.fit(kind, text)


class FullJournal(Journal):
    """Keeps every row of a run."""

    def __init__(self, keep_targets: bool) -> None:
        super().__init__()
        self._keep_targets = keep_targets
        self._chunk, self._used = np.empty((0, FILL_WIDTH)), 0

    def fills(self, rows: Floats) -> None:
        count, width = rows.shape
        if self._used + count > len(self._chunk):
            size = min(max(self.bulk_rows, SMALLEST_CHUNK), LARGEST_CHUNK)
            self._chunk, self._used = np.empty((max(size, count), FILL_WIDTH)), 0
        copy = self._chunk[self._used : self._used + count]
        copy[...] = rows if width == FILL_WIDTH else np.column_stack([rows, np.full(count, np.nan)])
        self._used += count
        self.bulk_rows += count
        self.blocks["fills"].append((self.day, copy))
        self.todays_fills.append(copy)

    def cash_flow(self, asset: int, kind: str, amount: float) -> None:
        self.rows["cash_flows"].append((self.day, asset, kind, amount))

    def accrual(self, asset: int, kind: str, amount: float) -> None:
        self.rows["accruals"].append((self.day, asset, kind, amount))

    def share_flow(self, asset: int, kind: str, quantity: float) -> None:
        self.rows["share_flows"].append((self.day, asset, kind, quantity))

    def profit(self, asset: int, amount: float) -> None:
        self.profits.append(Profit(asset, amount, settled_on=self.day))

    def signals(self, asset: int, values: Mapping[str, float | str]) -> None:
        self.rows["signals"] += [
            (self.day, asset, str(name), str(value) if isinstance(value, str) else float(value))
            for name, value in values.items()
        ]
        self.bulk_rows += len(values)

    def positions(self, broker: Broker) -> None:
        self.blocks["positions"].append((self.day, broker.positions()))

    def target(self, weights: Floats, broker: Broker, universe: Roster) -> None:
        if self._keep_targets:
            held, left_alone = broker.weights(universe), np.isnan(weights)
            rows = np.array([universe.assets, np.where(left_alone, held, weights), left_alone]).T
            self.blocks["targets"].append((self.day, rows[(rows[:, 1] != 0) | (held != 0)]))
            self.bulk_rows += len(rows)

    def drain(self, market: Market, broker: Broker, standing: Standing) -> Batch:
        # Every batch ends with the holdings and profits so far, so that even a killed run's rows add up.
        self.positions(broker)
        self.profits += [Profit(asset, amount) for asset, amount in broker.profits()]
        return super().drain(market, broker, standing)
