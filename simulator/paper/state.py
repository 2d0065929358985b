"""A paper account's saved state and its recorded orders."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from nextopen.engine.state import Books, RunState
from nextopen.market.daily import VOLUME_DAYS, next_illiquidity
from nextopen.market.dataset import Floats
from nextopen.market.market import Market
from nextopen.market.view import MarketView
from nextopen.settings import Settings
from nextopen.storage.migrations import state_2
from nextopen.support import codec
from nextopen.support.errors import StorageError
from nextopen.support.models import StoredModel
from nextopen.support.versions import Format

STATE = Format[dict[str, Any]]([state_2.migrate], StorageError)
OWN = ""  # The name of the account itself among its members. The others are its shadow accounts.


class Quotes(StoredModel):
    """What is known in the evening about the next open, which lets `paper orders` do without the data."""

    assets: np.ndarray  # Numbered as in the account's `Books`.
    closes: np.ndarray
    usual_volume: np.ndarray
    illiquidity: np.ndarray | None = None  # Only an account that pays impact has it.

    @classmethod
    def of(cls, market: Market, day: int, settings: Settings) -> Quotes:
        listed = market.listed(day)
        view, usual_volume = MarketView(market, day, listed, {}), np.full(len(listed), np.nan)
        if settings.volume_cap or settings.impact:
            volumes = view.volumes_array(VOLUME_DAYS)
            counts = np.count_nonzero(~np.isnan(volumes), axis=0)
            np.divide(np.nansum(volumes, axis=0), counts, out=usual_volume, where=counts > 0)
        illiquidity = next_illiquidity(view.returns_array(VOLUME_DAYS), usual_volume) if settings.impact else None
        closes = market.daily.last[listed.slots + day]
        return cls(assets=listed.assets, closes=closes, usual_volume=usual_volume, illiquidity=illiquidity)


class AccountState(StoredModel):
    """All that an account needs to go on from its last day."""

    run: RunState
    quotes: Quotes

    def encode(self) -> bytes:
        """The result is read back first, so that no day is committed with a state that cannot be loaded."""
        data = codec.encode({"version": STATE.version, **self.model_dump()})
        self.decode(data)
        return data

    @classmethod
    def decode(cls, data: bytes) -> AccountState:
        stored = codec.decode(data)
        version = stored.pop("version", 1)  # Format 1 had only the version of its encoding.
        return cls.model_validate(STATE.upgrade(stored, version, "this account's state"))


def encode_books(books: Books) -> bytes:
    return codec.encode({"version": STATE.version, **books.model_dump()})


def decode_books(data: bytes) -> Books:
    stored = codec.decode(data)
    STATE.check(stored.pop("version"), "a checkpoint")
    return Books.model_validate(stored)


class RecordedOrders(NamedTuple):
    """What an account's members ordered on one evening. Each has weights for these assets, unless it held."""

    ids: list[str]
    symbols: list[str]
    weights: dict[str, Floats]  # NaN leaves a holding alone.
    reasons: Mapping[str, dict[int, str]] = {}  # Why, by place, where an order was no rebalancing.

    def encode(self) -> bytes:
        return zlib.compress(codec.encode((*self[:3], dict(self.reasons)) if self.weights else ([], [], {})), 1)

    @classmethod
    def decode(cls, data: bytes) -> RecordedOrders:
        return cls(*codec.decode(zlib.decompress(data)))


class _Parent(Protocol):
    """A run, or its state."""

    @property
    def children(self) -> Mapping[str, Self]: ...


Member = TypeVar("Member", bound=_Parent)


def members_of(run: Member, name: str = OWN) -> dict[str, Member]:
    """A run and all its shadow accounts, each under a name that lasts."""
    members = {name: run}
    for own, child in run.children.items():
        members |= members_of(child, f"{name}/{own}")
    return members
