"""The types of what a user may give as data."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    import pandas as pd


class ArrowTable(Protocol):
    """A `pyarrow.Table`, described here because pyarrow has no type annotations."""

    @property
    def column_names(self) -> list[str]: ...


TableSource: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pd.Series | ArrowTable"
# Files or frames: one, several, or a mapping to them from table names or symbols.
Sources: TypeAlias = "TableSource | Sequence[Sources] | Mapping[str, Sources | None]"
