"""The options that override a reader's guesses."""

from __future__ import annotations

import codecs
import datetime
import re
from collections.abc import Mapping
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from nextopen.feeds.names import GIVEN_SYMBOL, NAMES, named_columns, plain, role_of, symbol_in
from nextopen.support.errors import DataError


class Options(BaseModel):
    """The reading options. Each is `--read key=value` in a command and a keyword in Python; see docs/data.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)

    symbol: str | None = None
    table: str | None = None
    columns: dict[str, str] = {}  # from a header to its meaning
    header: str | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: str | None = None
    first_date: datetime.date | None = None
    timezone: str | None = None
    values: Literal["prices", "returns", "percent", "log", "gross"] | None = None
    prices: Literal["as-traded", "split-adjusted", "adjusted"] | None = None
    dividends: Literal["as-traded", "split-adjusted"] | None = None
    end: Literal["first-day-out", "last-day-in"] | None = None
    lag: int = Field(91, ge=0, le=3650)
    delisting_return: float = Field(-0.3, ge=-1, le=0)
    calendar: str | None = None
    strict: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        if not given:
            return cls.model_construct()  # A plain replay should not have to wait for pydantic to build a validator.
        try:
            return cls(**{key.replace("-", "_"): value for key, value in given.items()})
        except ValidationError as error:
            problem = error.errors()[0]
            key, cause = problem["loc"][0], problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                raise DataError(f"no reading option {key!r}; there are {', '.join(cls.model_fields)}") from None
            raise DataError(f"reading option {key}={problem['input']}: {cause}") from None

    def role(self, header: str) -> str | None:
        """What a column means. One that the user named displaces any other of that meaning."""
        if not self.columns:
            return role_of(header)
        if chosen := self.columns.get(plain(header)):
            return chosen
        return "ignore" if role_of(header) in self.columns.values() else role_of(header)

    def symbol_of(self, label: str, title: str = "") -> str:
        """The symbol of a table that has no column for it."""
        if label.startswith(GIVEN_SYMBOL):
            return label[1:]
        titled = re.search(r"(?im)^(?:symbol|ticker|security)[: ]+(\S+)(?: \w+ Equity)?$", title)
        return self.symbol or (titled[1] if titled else symbol_in(label))

    @field_validator("columns", mode="before")
    @classmethod
    def _columns(cls, value: Any) -> dict[str, str]:
        return named_columns(value, NAMES)

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(value or "", value)
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError("give one character, or tab, space, comma or semicolon")
        return value

    @field_validator("dates")
    @classmethod
    def _order(cls, value: str | None) -> str | None:
        if value not in (None, "day-first", "month-first") and "%" not in str(value):
            raise ValueError("give day-first, month-first or a format such as %y%m%d")
        return value

    @field_validator("calendar")
    @classmethod
    def _exchange(cls, value: str | None) -> str | None:
        from exchange_calendars import get_calendar_names

        if value is not None and value.upper() not in get_calendar_names():
            raise ValueError("give an exchange's code, such as XNYS, XLON or XTKS, or 24/5 or 24/7")
        return value and value.upper()

    @field_validator("encoding", "timezone")
    @classmethod
    def _known(cls, value: str | None, info: Any) -> str | None:
        try:
            if value is not None:
                (codecs.lookup if info.field_name == "encoding" else ZoneInfo)(value)
        except (LookupError, OSError):
            raise ValueError(f"no such {info.field_name}") from None
        return value
