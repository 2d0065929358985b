"""The Kenneth R. French Data Library."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import pydantic

from nextopen.feeds import read_dataset
from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.web import WebClient
from nextopen.support.errors import DataError

LIBRARY = "https://mba.tuck.dartmouth.edu/pages/faculty/ken.french/ftp/"


class French(Source):
    """One table of one file of portfolio returns."""

    name: ClassVar[str] = "french"
    total_return: ClassVar[bool] = True  # The library rebuilds its whole history at every update.

    file: str = pydantic.Field(default="48_Industry_Portfolios_daily", pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    table: str | None = None  # Words from its title, such as "equal". The default is the file's first table.

    @pydantic.field_validator("file", mode="before")
    @classmethod
    def _as_linked(cls, given: object) -> str:
        return str(given).removesuffix(".zip").removesuffix("_CSV")

    def download(self, request: Request) -> Download:
        name = f"{self.file}_CSV.zip"
        with WebClient("The French library") as client, TemporaryDirectory() as folder:
            if (content := client.get(LIBRARY + name)) is None:
                raise FetchError(f"the French library has no {name}. Names are as in its links, letter case included")
            Path(folder, name).write_bytes(content)
            try:
                dataset = read_dataset(Path(folder, name), **self.model_dump(include={"table"}, exclude_none=True))
            except DataError as error:
                raise FetchError(str(error).replace(str(Path(folder, name)), LIBRARY + name)) from None
        had_choice = any("read the table" in note for note in dataset.about.notes)
        if self.table and not had_choice and not request.stored:
            raise FetchError(f"{name} holds only one table, so there is no {self.table!r} to choose: leave out --table")
        return Download(dataset, notes=dataset.about.notes if request.everything else ())
