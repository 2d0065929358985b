"""A broker written from scratch, against the interface alone. It knows splits and dividends, and charges 1 a fill."""

import numpy as np

from nextopen import Broker, Statement


class FlatFeeBroker(Broker):
    opened = 0  # How many there have been in this process.

    def __init__(self, terms, ledger):
        super().__init__(terms, ledger)
        FlatFeeBroker.opened += 1
        self.cash = self.equity = terms.cash
        self.solvent, self.is_new = True, True
        self.shares, self.prices, self.earned, self.orders = {}, {}, {}, {}

    def before_open(self, morning):
        self.listed = morning.roster.assets.tolist()
        if self.is_new:
            self.is_new = False
            self.ledger.cash_flow(-1, "deposit", self.cash)
        for action in morning.actions:
            if held := self.shares.get(action.asset):
                if ratio := getattr(action, "ratio", None):
                    self.shares[action.asset] = float(held * ratio)
                    self.ledger.share_flow(action.asset, "split", self.shares[action.asset] - held)
                else:
                    self._receive(action.asset, held * action.amount)
                    self.ledger.cash_flow(action.asset, "dividend", held * action.amount)

    def at_open(self, opening):
        opens = dict(zip(self.listed, opening.prices.tolist(), strict=True))
        value, fills = self.cash + sum(held * opens[asset] for asset, held in self.shares.items()), []
        for asset, weight in sorted(self.orders.items()):
            if quantity := weight * value / opens[asset] - self.shares.get(asset, 0):
                self.shares[asset] = self.shares.get(asset, 0) + quantity
                self._receive(asset, -quantity * opens[asset] - 1)
                fills.append((asset, quantity, opens[asset], 1, 0))
        self.orders, self.fees = {}, len(fills)
        if fills:
            self.ledger.fills(np.array(fills, float))

    def _receive(self, asset, amount):
        self.cash += amount
        self.earned[asset] = self.earned.get(asset, 0) + amount

    def at_close(self, bars):
        self.prices = dict(zip(self.listed, bars.prices.tolist(), strict=True))
        self.equity = self.cash + sum(held * self.prices[asset] for asset, held in self.shares.items())
        return Statement(self.equity, self.cash, 0, self.fees, 0, 0, 0, 0, 0, 1, 0, 0, 0)

    def submit(self, weights, universe):
        if weights is not None:
            self.orders = dict(zip(universe.assets.tolist(), weights.tolist(), strict=True))

    def weights(self, universe):
        return np.array([self.shares.get(a, 0) * self.prices[a] for a in universe.assets.tolist()]) / self.equity

    def positions(self):
        return np.array([(a, held, self.prices[a]) for a, held in sorted(self.shares.items()) if held]).reshape(-1, 3)

    def profits(self):
        return [(asset, amount + self.shares[asset] * self.prices[asset]) for asset, amount in self.earned.items()]

    def save_state(self):
        by_asset = {name: getattr(self, name) for name in ("shares", "prices", "earned", "orders")}
        return {"known": self.listed, "cash": self.cash, "equity": self.equity, "by_asset": by_asset}

    def load_state(self, state, numbers):
        self.cash, self.equity, self.is_new = state["cash"], state["equity"], False
        for name, values in state["by_asset"].items():
            setattr(self, name, {numbers[asset]: value for asset, value in values.items()})
