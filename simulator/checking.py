"""`nextopen.check_data`"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from nextopen.feeds.quality import Finding, audit
from nextopen.inputs import load_market


def check_data(data: Any, read: Mapping[str, Any] | None = None, **settings: Any) -> list[Finding]:
    """What in the data would make a replay lie, warnings first. The arguments are those of `load_market`."""
    return audit(load_market(data, read, **settings))
