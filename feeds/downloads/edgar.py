"""`shares` and `roa` from the SEC's EDGAR, for the companies of a dataset."""

from __future__ import annotations

import datetime
import json
import math
import os
import re
from collections import defaultdict
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.frames import frame_of, typed_table
from nextopen.feeds.downloads.results import FetchError
from nextopen.feeds.downloads.web import WebClient, pause
from nextopen.feeds.layouts.edgar_facts import Filing, read_filings
from nextopen.market.assets import NEVER
from nextopen.market.dataset import epoch_day_of
from nextopen.market.market import Market

TICKERS = "https://www.sec.gov/files/company_tickers.json"
FACTS = "https://data.sec.gov/api/xbrl/companyfacts/CIK{:010d}.json"
CONTACT = "NEXTOPEN_SEC_CONTACT"  # The name of an environment variable.
PACE = 0.125  # The seconds between two requests. The SEC allows ten a second.
QUIET = datetime.timedelta(days=30)  # A company is not asked about for this long after a report.
FATAL = {
    403: "it wants a real name and e-mail address as the contact, and fewer than ten requests a second",
    429: "it has blocked this address for about ten minutes, which every further request prolongs",
}


class _Figures(NamedTuple):
    """One row of the table of characteristics."""

    date: datetime.date
    symbol: str
    shares: float
    roa: float


class Edgar(Source):
    """The SEC's figures for the companies of a dataset, which may have been fetched or imported."""

    name: ClassVar[str] = "edgar"
    has_prices: ClassVar[bool] = False

    contact: str | None = None  # A name and an e-mail address, which the SEC requires with every request.

    def download(self, request: Request) -> Download:
        contact = self.contact or os.environ.get(CONTACT, "")
        if not re.fullmatch(r"[ -~]*\w@\w[ -~]*", contact, re.ASCII):
            raise FetchError(
                "the SEC asks who is calling: give your name and e-mail address, in plain ASCII, with --contact or in "
                + CONTACT
            )
        assert request.stored is not None
        market, rows, skipped = Market(request.stored), list[_Figures](), dict[str, str]()
        with WebClient("The SEC", contact.strip(), FATAL) as client:
            companies = _companies(client, market, skipped)
            fresh = set() if request.everything else _filed_lately(request, market)
            due = [(cik, assets) for cik, assets in companies.items() if not fresh.issuperset(assets)]
            for done, (cik, assets) in enumerate(due, 1):
                pause(PACE)
                reply = _json(client, FACTS.format(cik))
                found = _rows(read_filings(reply, FACTS.format(cik)), list(assets.values()), market) if reply else []
                rows += found
                for column, name in (("shares", "share count"), ("roa", "return on assets")):
                    lacking = set(assets) - {row.symbol for row in found if not math.isnan(getattr(row, column))}
                    reason = f"the SEC has no usable {name}" if found else "the SEC has no figures for these years"
                    skipped |= dict.fromkeys(sorted(lacking - set(skipped)), reason)
                request.progress(done, len(due))
        table = typed_table("characteristics", pd.DataFrame(rows, columns=list(_Figures._fields)))
        # Funds have no filings, and a daily fetch need not say so every day.
        return Download(characteristics=table, skipped=skipped if request.everything else {})


def _json(client: WebClient, url: str) -> Any:
    content = client.get(url)
    try:
        return content and json.loads(content)
    except ValueError:
        raise FetchError(f"the SEC's reply from {url} is not JSON") from None


def _filed_lately(request: Request, market: Market) -> set[str]:
    if (table := market.dataset.characteristics) is None or "roa" not in table.values:
        return set()
    # An amendment that repeats a figure says nothing about when the next report is due.
    reports = frame_of(table).dropna(subset="roa").sort_values("date").drop_duplicates(["symbol", "roa"])
    return set(reports["symbol"][reports["date"] > pd.Timestamp(request.end - QUIET)])


def _companies(client: WebClient, market: Market, skipped: dict[str, str]) -> dict[int, dict[str, int]]:
    """The symbols and assets of each company's share classes, by its number at the SEC."""
    try:
        numbers = {row["ticker"]: int(row["cik_str"]) for row in _json(client, TICKERS).values()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FetchError(f"the SEC's list of tickers is not at {TICKERS}, or has changed its form") from None
    main_tickers = {number: ticker for ticker, number in reversed(numbers.items())}  # A company's main one is first.
    companies: dict[int, dict[str, int]] = defaultdict(dict)
    for asset in range(len(market.assets)):
        symbol = market.assets.symbol_on(asset, len(market) - 1)
        ticker = symbol.upper().replace(".", "-")
        if market.assets.ended[asset] < NEVER:  # The list is today's, so its ticker may mean another company.
            skipped.setdefault(symbol, "no longer listed, so the SEC's present tickers cannot identify it")
        elif ticker not in numbers:
            skipped[symbol] = "not in the SEC's list of tickers"
        elif is_common_share(ticker, main_tickers[numbers[ticker]]):
            companies[numbers[ticker]][symbol] = asset
        else:
            skipped[symbol] = "its ticker looks like that of a note, a warrant or a preferred share"
    return companies


def is_common_share(ticker: str, main_ticker: str) -> bool:
    """Whether a ticker is a class of its company's shares. The SEC lists notes and preferred shares alike."""
    stem, _, suffix = ticker.partition("-")
    if suffix:  # New York writes a class as one letter (BRK-B), but P for a preferred share and W for a warrant.
        return len(suffix) == 1 and suffix not in "PRUW" and stem == main_ticker.partition("-")[0]
    if len(ticker) == 5 and ticker[:4] == main_ticker[:4] and ticker[4] in "ABCK":  # Nasdaq adds a fifth letter.
        return True
    # A class may drop the last letter, as GOOG and FOX do. A note adds one, as CMSA does to CMS.
    return ticker in (main_ticker, main_ticker[:-1])


def _rows(filings: list[Filing], classes: list[int], market: Market) -> list[_Figures]:
    """A row for each filing and class."""
    daily, rows = market.daily, []
    days = np.searchsorted(market.dates, np.array([filing.known for filing in filings], "datetime64[D]")).tolist()
    for asset in classes:
        first = int(daily.first[asset])
        for filing, day, next_day in zip(filings, days, [*days[1:], NEVER], strict=False):
            # Splits before the first bar are unknown, so of the filings before it only the last is safe to use.
            if day == len(market) or next_day <= first:
                continue
            day = max(day, first)
            shares = _shares(filing, asset, [other for other in classes if daily.first[other] <= day], day, market)
            if not (math.isnan(shares) and math.isnan(filing.roa)):
                rows.append(_Figures(filing.known, market.assets.symbol_on(asset, day), shares, filing.roa))
    return rows


def _shares(filing: Filing, asset: int, classes: list[int], day: int, market: Market) -> float:
    """The count that gives this asset its part of the company's value, or NaN if the filing's cannot be trusted to."""
    daily = market.daily
    if filing.form.startswith("20-F"):
        return math.nan  # What trades is usually a receipt for an unstated number of these shares.
    prices = daily.last[daily.base[classes] + day]
    if prices.max() > 1.25 * prices.min():
        return math.nan  # The classes are not worth the same, and the filing does not count them apart.
    counted, known = epoch_day_of(filing.counted), epoch_day_of(filing.known)
    since = math.prod(ratio for date, ratio in market.actions.splits.get(asset, ()) if counted < date <= known)
    shares = filing.shares * since / len(classes)
    slot = daily.base[asset] + day
    volumes = daily.volume[max(slot - 20, daily.bounds[asset]) : slot + 1]
    # Some issuers count in units of their dearest class. No company's shares all change hands every day for a month.
    return math.nan if (volumes > shares).mean() > 0.5 else shares
