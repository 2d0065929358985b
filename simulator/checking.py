"""Check data from Python, as `nextopen data check` does."""

from __future__ import annotations

from typing import Unpack

from nextopen.arguments import DataLike, ReadOptions, SettingsKeywords
from nextopen.feeds.quality import Finding, audit
from nextopen.inputs import load_market


def check_data(data: DataLike, read: ReadOptions | None = None, **settings: Unpack[SettingsKeywords]) -> list[Finding]:
    """What in the data would make a replay lie, warnings first. The arguments are those of `load_market`."""
    return audit(load_market(data, read, **settings))
