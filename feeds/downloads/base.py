"""The interface that every source of downloads implements."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import pydantic

from nextopen.feeds.sources import Sources
from nextopen.market.dataset import ActionTable, CharacteristicTable, Dataset, MemberTable

OVERLAP = datetime.timedelta(days=90)  # This many stored days are asked for again, to notice late news about them.

Prices: TypeAlias = "Sources | Dataset"

defined: dict[str, type[Source]] = {}  # Every source class that this process has seen, by name.


@dataclass(frozen=True)
class Request:
    """What a fetch needs now."""

    now: datetime.datetime
    end: datetime.date  # The last finished session. Later bars and actions are dropped.
    start: datetime.date | None = None
    stored: Dataset | None = None
    last_bars: Mapping[str, datetime.date] = field(default_factory=dict)  # The last stored date of each symbol.
    ended: frozenset[str] = frozenset()  # Symbols that a stored rename, merger or delisting has retired.
    everything: bool = True  # Whether the whole history is wanted, as in a first fetch or with `revise`.
    progress: Callable[[int, int], None] = lambda done, total: None

    def since(self, symbol: str) -> datetime.date | None:
        """The first date wanted for a symbol, or None for as far back as the source goes."""
        if self.everything or symbol not in self.last_bars:
            return self.start
        return max(self.last_bars[symbol] - OVERLAP, self.start or datetime.date.min)


@dataclass(frozen=True)
class Download:
    """What a source found. Rows that are stored already are welcome: they are compared, not added."""

    prices: Prices | None = None  # `read_dataset` reads these, so it undoes adjustments and finds the actions in them.
    actions: Sources | ActionTable | None = None  # These three have the columns of a dataset's tables.
    members: Sources | MemberTable | None = None
    characteristics: Sources | CharacteristicTable | None = None
    skipped: Mapping[str, str] = field(default_factory=dict)  # The symbols that gave nothing, and why.
    notes: tuple[str, ...] = ()


class Source(pydantic.BaseModel):
    """A service that data is downloaded from. Subclass it and write `download`.

    Its fields are its options, which are recorded in dataset.toml for the next fetch.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str] = ""  # What dataset.toml calls it. The default is the class's name in lower case.
    has_prices: ClassVar[bool] = True  # If not, it adds other tables to a dataset that exists.
    total_return: ClassVar[bool] = False  # Whether its prices are an index, whose level may differ between downloads.

    start: datetime.date | None = None
    calendar: str = "XNYS"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name") or cls.__name__.lower()
        defined[cls.name] = cls

    def download(self, request: Request) -> Download | Prices:
        """A `Download`, or just its `prices`. Raise `FetchError` if the service fails."""
        raise NotImplementedError
