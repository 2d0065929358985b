"""The S&P 500: its membership since 1996 from github.com/fja05680/sp500, and the members' prices from Yahoo."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import pandas as pd

from nextopen.feeds import read_table
from nextopen.feeds.downloads.base import OVERLAP, Download, Request
from nextopen.feeds.downloads.frames import frame_of, joined, table_of
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.web import Client
from nextopen.feeds.downloads.yahoo import SYMBOL, Yahoo
from nextopen.support.errors import DataError

URL = "https://raw.githubusercontent.com/fja05680/sp500/master/sp500_ticker_start_end.csv"


class SP500(Yahoo):
    """Every member since `start` that Yahoo still knows. `symbols` adds others, such as a fund to compare with."""

    name: ClassVar[str] = "sp500"

    def download(self, request: Request) -> Download:
        notes, stored = [], request.stored and request.stored.members
        try:
            spells = _spells()
        except (FetchError, DataError) as error:
            if not stored:
                raise
            spells = frame_of(stored)
            notes.append(f"The list of members was left as it is: {error}.")
        spells = spells[~(spells["end"] <= pd.Timestamp(self.start))]

        # Hundreds of former members are gone from Yahoo, and asking for them daily would be most of the work.
        lately = self.start if request.everything else max(request.last_bars.values()) - OVERLAP
        everyone = joined([spells, frame_of(stored)]) if stored else spells
        members = set(everyone["symbol"][~(everyone["end"] <= pd.Timestamp(lately))])
        trading = {symbol for symbol, last_bar in request.last_bars.items() if last_bar >= lately}
        current = set(spells["symbol"][spells["end"].isna()])
        symbols = sorted({*members, *trading, *self.symbols}, key=lambda symbol: (symbol not in current, symbol))
        exits = spells.groupby("symbol")["end"].max()
        left = {symbol: exits[symbol] for symbol in set(exits.index) - {*current, *request.last_bars, *self.symbols}}
        download = self.histories([symbol for symbol in symbols if SYMBOL.fullmatch(symbol)], request, left)

        if len(silent := current & set(download.skipped)) > len(current) / 2:
            raise FetchError(f"Yahoo gave no prices for {len(silent)} of {len(current)} members. Try again later")
        if request.everything and (gone := members & set(download.skipped)):
            notes.append(
                f"Yahoo has no prices for {len(gone)} of the {len(members)} symbols that were ever members, mostly "
                "companies that failed or were bought. Replays will look too good: see `nextopen data check`."
            )
        return replace(download, members=table_of("members", spells), notes=(*download.notes, *notes))


def _spells() -> pd.DataFrame:
    with Client("GitHub") as client, TemporaryDirectory() as folder:
        if (content := client.get(URL)) is None:
            raise FetchError(f"the list of S&P 500 members is no longer at {URL}")
        (file := Path(folder, "sp500_ticker_start_end.csv")).write_bytes(content)
        return frame_of(read_table(file, "members"))
