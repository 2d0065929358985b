"""A fetch: ask sources for what is new, add it to what is stored, and write all of it or nothing."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from nextopen.feeds import read_dataset, read_table, write_dataset
from nextopen.feeds.downloads import registry
from nextopen.feeds.downloads.base import Download, Request, Source
from nextopen.feeds.downloads.frames import Tables, dataset_of, frame_of, joined, tables_of
from nextopen.feeds.downloads.results import FINAL_AFTER, FetchError, FetchResult, Revision
from nextopen.feeds.downloads.web import log
from nextopen.feeds.folder import check_replaceable, recover
from nextopen.feeds.manifest import MANIFEST
from nextopen.feeds.reconcile.merging.merge import merge
from nextopen.market.calendar import LONGEST_CLOSURE, sessions
from nextopen.market.dataset import ENDINGS, About, ActionTable, Basis, Dataset
from nextopen.market.identity import identify
from nextopen.market.market import Market, MarketRules
from nextopen.market.tables import KINDS, take
from nextopen.support.blame import blamed_on
from nextopen.support.errors import DataError

LONGEST_WAIT = 3600  # How many seconds to wait for another fetch of the same folder.
LOGGED_REVISIONS = 2000
OUTAGE_SYMBOLS = 5  # Fewer symbols than this can fall silent together by chance.

Progress = Callable[[int, int], None]
SourceWithOptions = tuple[type[Source], dict[str, object]]

OTHER_TABLES = ("actions", "members", "characteristics")  # What a download may bring beside its bars.


def fetch(
    source: str | Source | type[Source],
    folder: str | os.PathLike[str],
    *,
    now: datetime.datetime | None = None,
    revise: bool = False,
    progress: Progress | None = None,
    **options: object,
) -> FetchResult:
    """Download a dataset into a folder, or add what is new to the one that is there.

    `source` is `yahoo`, `alpaca`, `sp500`, `french`, `edgar`, `file.py:Class` or a `Source`. `options` are its fields.
    The vendor's corrections to recent days are taken, and logged. `revise` downloads the whole history to get them all.
    """
    return fetch_with(source, options, Path(folder), now, revise, progress)


def fetch_with(
    source: str | Source | type[Source],
    options: dict[str, object],
    folder: Path,
    now: datetime.datetime | None,
    revise: bool,
    progress: Progress | None,
) -> FetchResult:
    """`fetch` with the options as a mapping, so that one may share a name with an argument."""
    if isinstance(source, Source):
        kind, options = type(source), {name: getattr(source, name) for name in source.model_fields_set} | options
    elif isinstance(source, str):
        file, _, name = source.rpartition(":")
        kind = registry.class_in_file(file, name) if file else registry.source_class(name)
    else:
        kind = source
    return update(folder, (kind, options), now, revise, progress)


def update(
    folder: Path,
    wanted: SourceWithOptions | None,
    now: datetime.datetime | None,
    revise: bool,
    progress: Progress | None,
) -> FetchResult:
    """Run one source or, without one, all that the folder records."""
    if now is not None and now.utcoffset() is None:
        raise FetchError("`now` needs a time zone")
    place = folder.expanduser().resolve()
    check_replaceable(place)
    with _locked(place):
        stored = read_dataset(recover(place)) if (recover(place) / MANIFEST).exists() else None
        job = _Fetch(stored, now or datetime.datetime.now(datetime.UTC), progress, revise, folder)
        if wanted:
            job.run(job.admit(*wanted))
        for source in [] if wanted else [registry.from_record(record) for record in job.records.values()]:
            try:
                job.run(source)
            except FetchError as error:
                if source.has_prices or len(job.records) == 1:
                    raise
                # The day's prices are stored even so, since paper accounts are waiting for them.
                job.result.notes.append(f"{source.name} was left for next time: {error}.")
        return job.finish(place)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock lies beside the folder, because writing a dataset replaces the folder."""
    lock = FileLock(folder.parent / f".{folder.name}.fetch.lock")
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.warning("waiting for another fetch of %s", folder)
            lock.acquire(timeout=LONGEST_WAIT)
    except OSError as error:
        raise FetchError(f"cannot fetch into {folder}: {error.strerror or error}") from None
    try:
        yield
    finally:
        lock.release()


class _Fetch:
    """One fetch into one folder, while it is still in memory."""

    def __init__(
        self, stored: Dataset | None, now: datetime.datetime, progress: Progress | None, revise: bool, folder: Path
    ) -> None:
        self.stored = self.dataset = stored
        self.now, self.revise = now, revise
        self.result = FetchResult(folder, added=dict.fromkeys(("bars", *OTHER_TABLES), 0))
        self.progress: Progress = progress or (lambda done, total: None)
        self.about = stored.about if stored else About()
        earlier = self.about.extra.get("fetch", {})
        try:
            self.records = {record["source"]: dict(record) for record in earlier.get("sources", [])}
            self.logged = [str(line) for line in earlier.get("revisions", [])]
        except (AttributeError, KeyError, TypeError):
            raise DataError(f"{folder / MANIFEST}: the table `fetch` is not as a fetch wrote it") from None
        self.used_before = set(self.records)
        self.changes_past = False  # Whether anything has changed on a day that was stored already.

    def admit(self, kind: type[Source], options: dict[str, object]) -> Source:
        """Build the source that the user named and record it, unless it does not fit the folder."""
        folder = self.result.folder
        if kind.name in registry.BUILT_IN and kind is not registry.source_class(kind.name):
            raise FetchError(f"{kind.name} is the name of a built-in source: give your class another")
        source = registry.continued(kind, options, self.records.get(kind.name, {}))
        if not self.stored and not kind.has_prices:
            raise FetchError(f"{kind.name} adds to a dataset, and {folder} holds none: fetch or import prices first")
        if self.stored and kind.has_prices and kind.name not in self.records:
            origin = self.about.source or "elsewhere"
            raise FetchError(f"the prices in {folder} came from {origin}: fetch {kind.name} into a new folder")
        if not self.stored:
            self.about = About(source=kind.name, calendar=source.calendar)
        self.records[kind.name] = registry.record_of(source)
        return source

    def run(self, source: Source) -> None:
        """Download from one source, and merge the result into the dataset."""
        request = self._request(source)
        download = _download(source, request)
        prices = read_dataset(download.prices) if download.prices is not None and _has_rows(download.prices) else None
        tables, about = _tables_in(download, prices, request), prices.about if prices else About()
        result = self.result
        if source.has_prices:
            tables = _without_outage(tables, request, source, download, result)
        # Services round, and not always in the same way.
        basis: Basis = "index" if source.total_return else "recovered" if about.basis == "as-traded" else about.basis
        new = replace(dataset_of(tables, About(basis=basis)), series=prices.series if prices else None)
        with _refused_as_invalid():
            merged, changes = merge(
                self.dataset, _without_actions_of_others(new, self.dataset), complete=False, trust=self.revise
            )
        self.dataset, self.changes_past = merged, self.changes_past or bool(changes.past)
        result.skipped |= {**about.left_out, **download.skipped}
        result.notes += [*download.notes, *changes.notes]
        result.changed |= bool(len(changes.bar_dates) or changes.past or changes.added.total() or changes.upcoming)
        for name, count in (+changes.added).items():
            result.added[name] = result.added.get(name, 0) + count
        for change in changes.past:
            if change.subject in KINDS:
                (result.late if change.is_addition else result.revisions).append(Revision(*change[:3]))

    def _request(self, source: Source) -> Request:
        today = self.now.astimezone(datetime.UTC).date()
        recent = sessions(self.about, today - LONGEST_CLOSURE, today + datetime.timedelta(days=1))
        end = max((day.date for day in recent if day.close + FINAL_AFTER <= self.now), default=today - LONGEST_CLOSURE)
        if source.start and source.start > end:
            raise FetchError(f"start is {source.start}, but the last finished session was on {end}")
        last_bars, ended = {}, set()
        if dataset := self.dataset:
            bars, actions = dataset.bars, dataset.actions or ActionTable.of([])
            last = np.zeros(len(bars.symbol.names), np.int64) + np.iinfo(np.int64).min  # That is NaT.
            np.maximum.at(last, bars.symbol.codes, bars.date.view(np.int64))
            dates = last.view("datetime64[D]").tolist()
            last_bars = {symbol: date for symbol, date in zip(bars.symbol.names, dates, strict=True) if date}
            for row in np.flatnonzero(actions.kind.is_in(ENDINGS)):
                if last_bars.get(actions.symbol[row], end) < actions.date[row].item() <= end:
                    ended.add(actions.symbol[row])
        everything = source.name not in self.used_before or self.revise
        return Request(
            self.now, end, source.start, self.dataset, last_bars, frozenset(ended), everything, self.progress
        )

    def finish(self, folder: Path) -> FetchResult:
        result, dataset = self.result, self.dataset
        assert dataset is not None
        logged = [*self.logged, *map(str, result.revisions)]
        record = {"sources": list(self.records.values()), "revisions": logged[-LOGGED_REVISIONS:]}
        result.changed |= record != self.about.extra.get("fetch")
        if result.changed:
            notes = self.about.notes if self.stored else tuple(result.notes)
            about = replace(self.about, notes=notes, extra=self.about.extra | {"fetch": record})
            dataset = replace(dataset, about=about)
            with _refused_as_invalid():
                if self.stored and not self.changes_past:
                    _check_days_after(self.stored.bars.date.max(), dataset)
                else:
                    dataset = _with_lasting_ids(dataset, self.stored)
            write_dataset(dataset, folder)
        bars = dataset.bars
        result.first_date, result.last_date = bars.date.min().item(), bars.date.max().item()
        result.symbols = len(bars.symbol.used_names())
        return result


@contextmanager
def _refused_as_invalid() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise FetchError(f"the download does not make a valid dataset, so nothing was stored: {error}") from None


def _check_days_after(last: np.datetime64, dataset: Dataset) -> None:
    """Later days cannot make an earlier dividend invalid, and checking them all is most of an ordinary day's work."""
    if (actions := dataset.actions) is not None:
        is_checked = actions.kind.equals("dividend") & (actions.date <= last)
        dataset = replace(dataset, actions=take(actions, ~is_checked))
    Market(dataset, growing=True)


def _with_lasting_ids(dataset: Dataset, stored: Dataset | None) -> Dataset:
    """Check the dataset. An asset whose history now begins earlier keeps the id that it had."""
    present = set(Market(dataset, growing=True).assets.keys)
    earlier = identify(stored, MarketRules.stale_days, growing=True).assets.keys if stored else []
    ids = (*dataset.about.ids, *(key for key in earlier if key not in present and key not in dataset.about.ids))
    return replace(dataset, about=replace(dataset.about, ids=ids))


def _without_actions_of_others(new: Dataset, stored: Dataset | None) -> Dataset:
    """Drop the actions of symbols that have no bars, as a source's list may reach beyond what was asked for."""
    if new.actions is None:
        return new
    known = {*new.bars.symbol.names, *(stored.bars.symbol.names if stored else ())}
    return replace(new, actions=take(new.actions, new.actions.symbol.is_in(known)))


def _download(source: Source, request: Request) -> Download:
    with blamed_on(source.name, FetchError):
        found = source.download(request)
    return found if isinstance(found, Download) else Download(found)


def _has_rows(given: object) -> bool:
    return given is not None and not (isinstance(given, pd.DataFrame) and given.empty)


def _tables_in(download: Download, prices: Dataset | None, request: Request) -> Tables:
    """The download's tables, up to the last finished session. A bar without a close is left until it has one."""
    tables = tables_of(prices)
    for name in OTHER_TABLES:
        if _has_rows(given := getattr(download, name)):
            typed = given if isinstance(given, KINDS[name]) else read_table(given, name)
            tables[name] = joined([tables[name], frame_of(typed)])
    for name in ("bars", "actions"):
        dates = tables[name]["date"]
        wanted = (dates <= pd.Timestamp(request.end)) & ~(dates < pd.Timestamp(request.start or pd.NaT))
        tables[name] = tables[name][wanted]
    tables["bars"] = tables["bars"].dropna(subset="close").drop_duplicates()
    return tables


def _without_outage(new: Tables, request: Request, source: Source, download: Download, result: FetchResult) -> Tables:
    """Refuse a download that is mostly empty, and leave out a last session that the vendor has only begun to fill."""
    bars = new["bars"]
    last_day = max(request.last_bars.values(), default=None)
    trading = {symbol for symbol, date in request.last_bars.items() if date == last_day} - request.ended
    silent = trading - set(bars["symbol"].unique())
    if bars.empty or len(silent) >= max(OUTAGE_SYMBOLS, len(trading) / 2):
        reasons = "; ".join(f"{symbol}: {reason}" for symbol, reason in list(download.skipped.items())[:3])
        count = f" for {len(silent)} of {len(trading)} symbols" if silent else ""
        raise FetchError(
            f"{source.name} gave no prices{count}{f' ({reasons})' * bool(reasons)}. Nothing was stored or delisted"
        )
    result.skipped |= dict.fromkeys(sorted(silent), "no prices came")
    counts = bars["date"].value_counts().sort_index()
    usual = max(counts.iloc[-2] if len(counts) > 1 else 0, len(trading) if len(counts) < 2 else 0)
    if (newest := counts.index[-1]).date() == request.end != last_day and counts.iloc[-1] < usual / 2:
        result.notes.append(f"{newest.date()} was left for next time: {counts.iloc[-1]} of {usual} symbols have a bar.")
        return new | {name: new[name][new[name]["date"] < newest] for name in ("bars", "actions")}
    return new
