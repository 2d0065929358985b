"""Downloads. Only what `refresh` needs is imported here, since paper trading calls it on folders of every kind."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable
from pathlib import Path

from nextopen.feeds.downloads.results import FINAL_AFTER, FetchError, FetchResult, Revision

__all__ = ["FINAL_AFTER", "FetchError", "FetchResult", "Revision", "refresh"]


def refresh(
    folder: str | os.PathLike[str],
    now: datetime.datetime | None = None,
    *,
    revise: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> FetchResult | None:
    """Repeat the fetches recorded in a dataset's folder, and add what is new. None if no fetch made it."""
    from nextopen.feeds.folder import recover
    from nextopen.feeds.manifest import MANIFEST, parse_about

    manifest = recover(Path(folder).expanduser()) / MANIFEST
    if not manifest.is_file() or "fetch" not in parse_about(manifest.read_bytes(), str(manifest)).extra:
        return None
    from nextopen.feeds.downloads.fetching import update

    return update(Path(folder), None, now, revise, progress)
