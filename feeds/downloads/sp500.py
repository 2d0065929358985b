"""The S&P 500: its membership since 1996 from github.com/fja05680/sp500, and the members' prices from Yahoo."""

from __future__ import annotations

import io
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar

import pandas as pd

from nextopen.feeds import read_table
from nextopen.feeds.downloads.base import OVERLAP, Download, Request
from nextopen.feeds.downloads.frames import frame_of, joined, typed_table
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.tickers import TICKER
from nextopen.feeds.downloads.web import WebClient
from nextopen.feeds.downloads.yahoo import Yahoo
from nextopen.support.errors import DataError

REPOSITORY = "https://raw.githubusercontent.com/fja05680/sp500/master/"
SPELLS, CHANGES = "sp500_ticker_start_end.csv", "sp500_changes_since_2019.csv"


class SP500(Yahoo):
    """Every member since `start` that Yahoo still knows. `symbols` adds others, such as a fund to compare with."""

    name: ClassVar[str] = "sp500"

    def download(self, request: Request) -> Download:
        notes, stored = list[str](), request.stored and request.stored.members
        try:
            spells = _membership(notes)
        except (FetchError, DataError) as error:
            if not stored:
                raise
            spells = frame_of(stored)
            notes.append(f"The list of members was left as it is: {error}.")
        newest, today = _newest_change(spells).date(), request.now.date()
        age = f", {(today - newest).days:,} days earlier" * (newest < today)
        notes.append(f"As fetched on {today}, the list of members has no change after {newest}{age}.")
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
        download = self.histories([symbol for symbol in symbols if TICKER.fullmatch(symbol)], request, left)

        if len(silent := current & set(download.skipped)) > len(current) / 2:
            raise FetchError(f"Yahoo gave no prices for {len(silent)} of {len(current)} members. Try again later")
        if request.everything and (gone := members & set(download.skipped)):
            notes.append(
                f"Yahoo has no prices for {len(gone)} of the {len(members)} symbols that were ever members, mostly "
                "companies that failed or were bought. Replays will look too good: see `nextopen data check`."
            )
        return replace(download, members=typed_table("members", spells), notes=(*download.notes, *notes))


def _membership(notes: list[str]) -> pd.DataFrame:
    """The file of spells is rebuilt only now and then, so the log of changes, which is kept up, carries it on."""
    with WebClient("GitHub") as client, TemporaryDirectory() as folder:
        (file := Path(folder, SPELLS)).write_bytes(_content(client, SPELLS))
        spells = frame_of(read_table(file, "members"))
        try:
            return _with_changes(spells, _content(client, CHANGES))
        except FetchError as error:
            notes.append(f"The latest changes of members may be missing: {error}.")
            return spells


def _content(client: WebClient, name: str) -> bytes:
    if (content := client.get(REPOSITORY + name)) is None:
        raise FetchError(f"the list of S&P 500 members is no longer at {REPOSITORY}{name}")
    return content


def _newest_change(spells: pd.DataFrame) -> pd.Timestamp:
    return pd.concat([spells["start"], spells["end"]]).max()


def _with_changes(spells: pd.DataFrame, log: bytes) -> pd.DataFrame:
    """The log has rows of `date, add, remove`, with lists of tickers. A change that the spells have is passed over."""
    try:
        changes = pd.read_csv(io.BytesIO(log), usecols=["date", "add", "remove"], dtype=str, keep_default_na=False)
        changes["date"] = pd.to_datetime(changes["date"], format="%Y-%m-%d")
    except ValueError:
        raise FetchError(f"{REPOSITORY}{CHANGES} is no longer a table of date, add and remove") from None
    is_open = spells["end"].isna()
    members, ended = dict(zip(spells["symbol"][is_open], spells["start"][is_open], strict=True)), []
    for _, change in changes[changes["date"] >= _newest_change(spells)].sort_values("date", kind="stable").iterrows():
        for symbol in TICKER.findall(change["remove"]):
            if members.get(symbol, change["date"]) < change["date"]:
                ended.append((symbol, members.pop(symbol), change["date"]))
        for symbol in TICKER.findall(change["add"]):
            members.setdefault(symbol, change["date"])
    rows = [*ended, *((symbol, start, pd.NaT) for symbol, start in members.items())]
    return joined([spells[~is_open], pd.DataFrame(rows, columns=spells.columns).astype(spells.dtypes)])
