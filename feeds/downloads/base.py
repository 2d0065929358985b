"""The interface that every source of downloads implements."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pydantic

from nextopen.market.dataset import Dataset

OVERLAP = datetime.timedelta(days=90)  # stored days that are asked for again, to notice late actions and revisions

defined: dict[str, type[Source]] = {}  # every source class that this process has seen, by name


@dataclass(frozen=True)
class Request:
    """What a fetch needs now."""

    now: datetime.datetime
    end: datetime.date  # the last finished session; later bars and actions are dropped
    start: datetime.date | None = None
    stored: Dataset | None = None
    last_bars: Mapping[str, datetime.date] = field(default_factory=dict)  # by symbol
    ended: frozenset[str] = frozenset()  # symbols that a stored rename, merger or delisting has retired
    everything: bool = True  # the whole history is wanted: a first fetch, or one that takes revisions
    progress: Callable[[int, int], None] = lambda done, total: None

    def since(self, symbol: str) -> datetime.date | None:
        """The first date wanted for a symbol. None: as far back as the source goes."""
        if self.everything or symbol not in self.last_bars:
            return self.start
        return max(self.last_bars[symbol] - OVERLAP, self.start or datetime.date.min)


@dataclass(frozen=True)
class Download:
    """What a source found. Rows that are stored already are welcome: they are compared, not added."""

    prices: Any = None  # anything that `read_dataset` takes, which undoes adjustments and finds the actions in it
    actions: Any = None  # these three are frames or files with the columns of a dataset's tables
    members: Any = None
    characteristics: Any = None
    skipped: Mapping[str, str] = field(default_factory=dict)  # symbols that gave nothing, and why
    notes: tuple[str, ...] = ()


class Source(pydantic.BaseModel):
    """Subclass this and write `download`. Fields are options, which are recorded in dataset.toml for the next fetch."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str] = ""  # what dataset.toml calls it; by default the class's name in lower case
    has_prices: ClassVar[bool] = True  # False: it adds other tables to a dataset that exists
    total_return: ClassVar[bool] = False  # prices are an index, whose level may differ from one download to the next

    start: datetime.date | None = None
    calendar: str = "XNYS"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = vars(cls).get("name") or cls.__name__.lower()
        defined[cls.name] = cls

    def download(self, request: Request) -> Download | Any:
        """A `Download`, or just its `prices`. Raise `FetchError` if the service fails."""
        raise NotImplementedError
