"""Read an account's feed, and merge what is final in it into the market that the database keeps."""

from __future__ import annotations

import datetime
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nextopen.arguments import Progress
from nextopen.feeds import file_on_disk
from nextopen.feeds.downloads import FINAL_AFTER, refresh
from nextopen.feeds.reconcile.merging.changes import Change, Changes
from nextopen.feeds.reconcile.merging.lists import Spell, members_as_known, spells_of
from nextopen.feeds.reconcile.merging.merge import merge
from nextopen.feeds.reconcile.merging.pairs import EARLIEST, NO_END, Pairs
from nextopen.feeds.reconcile.merging.symbols import follow_moved_histories
from nextopen.inputs import dataset_for
from nextopen.market.calendar import next_session
from nextopen.market.dataset import DAY, About, Dataset, Dates, MemberTable, Text, epoch_day_of
from nextopen.market.market import Market, MarketRules
from nextopen.market.series import MarketSeries
from nextopen.market.tables import take
from nextopen.paper.clock import close_of, is_finished
from nextopen.paper.doubts import FeedNews, was_closure
from nextopen.paper.places import DataSource
from nextopen.storage.labels import replace_labels_and_series
from nextopen.storage.markets import StoredMarket
from nextopen.storage.prices import revise_prices
from nextopen.support.errors import DataError

LEARNT_CLOSURES = "learnt closures"  # A key of `About.extra`: the closures that the feed did not declare.
BOOKED_SUBJECTS = ("bars", "volume", "history", "days", "actions", "basis")  # The changes that can alter the books.
SERIES = "the series "  # With a series' name, this stands for the symbol in a revision. Only interest depends on those.


@dataclass
class Copy:
    """A feed's data as it stands, less the bars that are not final."""

    dataset: Dataset
    unfinished: dict[str, str] = field(default_factory=dict)  # Why each date that was left out is not final.


def download(source: DataSource, now: datetime.datetime, progress: Progress) -> str:
    """Repeat the download, if that is where the data came from. Returns what it had to leave out."""
    results = [refresh(path, now, progress=progress) for path in source.paths if Path(path).is_dir()]
    skipped = [f"{symbol}: {why}" for result in results if result for symbol, why in result.skipped.items()]
    return f"the download left out {len(skipped)}, such as {'; '.join(skipped[:3])}" if skipped else ""


def read_copy(source: DataSource, now: datetime.datetime, accepted: Collection[str] = ()) -> Copy:
    # The times are taken first: a file that is replaced while it is read must not vouch for its old content.
    files = [file for path in map(Path, source.paths) for file in (path, *path.rglob("*")) if file.is_file()]
    times = {file: min(datetime.datetime.fromtimestamp(file.stat().st_mtime, datetime.UTC), now) for file in files}
    dataset = dataset_for(source.paths[0] if len(source.paths) == 1 else source.paths, json.loads(source.options))
    bars, about = dataset.bars, _with_true_calendar(dataset)
    file_of = bars.origin.files or Text(np.zeros(len(bars.date), np.int8), [bars.origin.file])
    newest = max(times.values(), default=now)
    written = [times.get(file_on_disk(name) or Path(), newest) for name in file_of.names]

    # Only the bars from about the day on which their file was written can be unfinished.
    doubtful_from = np.array([moment.date() for moment in written], "datetime64[D]") - 2 * DAY
    rows = np.flatnonzero(bars.date >= doubtful_from.min())
    rows = rows[bars.date[rows] >= doubtful_from[file_of.codes[rows]]]
    cases = list(zip(bars.date[rows].tolist(), file_of.codes[rows].tolist(), strict=True))
    reasons = {
        (date, file): _why_unfinished(about, date, file_of.names[file], written[file], now, str(date) in accepted)
        for date, file in set(cases)
    }
    unfinished = {str(date): reason for (date, _), reason in sorted(reasons.items()) if reason}
    if unfinished:
        is_final = np.ones(len(bars.date), bool)
        is_final[rows] = [not reasons[case] for case in cases]
        # The newest day waits as a whole. Once a later one is final, a file that is still stale counts as a halt.
        whole_days = np.setdiff1d(bars.date, np.array(list(unfinished), "datetime64[D]"))
        bars = take(bars, is_final & (bars.date <= np.append(EARLIEST, whole_days)[-1]))
    return Copy(replace(dataset, bars=bars, about=about), unfinished)


def _why_unfinished(
    about: About, date: datetime.date, file: str, written: datetime.datetime, now: datetime.datetime, accepted: bool
) -> str:
    if date > now.date() + datetime.timedelta(days=7):
        return f"{date} is in the future"
    if not is_finished(about, date, now):
        return f"the bar of {date} is not final until {close_of(about, date) + FINAL_AFTER:%Y-%m-%d %H:%M} UTC"
    is_believable = written.date() >= date - datetime.timedelta(days=1)  # Some tools date every file 1970.
    if accepted or not is_believable or is_finished(about, date, written + FINAL_AFTER):
        return ""
    return (
        f"{file} was last written at {written:%Y-%m-%d %H:%M} UTC, before the close of {date}. "
        f"Write it again, or `nextopen paper run --accept {date}` takes it as it is"
    )


def _with_true_calendar(dataset: Dataset) -> About:
    """Data with a bar on every day of the last two weeks, weekends included, is not from the default exchange."""
    dates, about = dataset.bars.date, dataset.about
    recent: Dates = np.unique(dates[dates > dates.max() - 14 * DAY])
    never_shuts = (np.diff(recent) == DAY).all() and not np.is_busday(recent).all()
    return replace(about, calendar="24/7") if never_shuts and about.calendar == About.calendar else about


class MarketUpdate:
    """The stored market with a new copy merged in, checked and ready to be stored.

    `decided` has the last day on which each of its accounts decided.
    """

    def __init__(
        self,
        stored: Dataset | None,
        copy: Copy,
        rules: MarketRules,
        decided: Collection[str] = (),
        accepted: Collection[str] = (),
        trust: bool = False,
    ) -> None:
        new = copy.dataset
        # A symbol that the reader left out for a fault has not been withdrawn, so wait for its file to be mended.
        if stored and not trust and new.about.left_out:
            known = stored.bars.symbol.used_names()
            if faults := [why for symbol, why in new.about.left_out.items() if symbol in known]:
                raise DataError("\n".join(faults))
        merged, changes = merge(stored, new, complete=True, trust=trust, stale_days=rules.stale_days)
        if stored and trust and not _is_valid(merged, rules):
            merged, changes = _overwritten(stored, _under_stored_symbols(stored, new), rules)
            if not _is_valid(merged, rules):  # The stored renames are themselves what the copy contradicts.
                merged, changes = _overwritten(stored, new, rules)
        before = stored.about if stored else new.about
        if stored and decided and merged.members is not None:
            merged = replace(merged, members=_members_as_known(stored, merged, max(decided)))

        # A day that was taken for a closure is judged again if more of its bars have come.
        earlier = set(before.extra.get(LEARNT_CLOSURES, ()))
        reopened = earlier.intersection(changes.bar_dates.astype(str).tolist())
        merged = replace(merged, about=replace(new.about, ids=before.ids))
        self.market = _market_with_closures(merged, rules, earlier - reopened, reopened, decided, accepted)
        about = self.market.about
        for date in sorted({*about.closures} ^ {*before.closures}) if stored else ():
            changes.past.append(Change(datetime.date.fromisoformat(date), "", "the closures have changed", "days"))
        self.dataset = replace(merged, about=replace(about, ids=tuple(self.market.assets.keys)))
        self.news = FeedNews(unfinished=copy.unfinished, gone=changes.gone)
        self._changes = changes
        self._series_revisions = list(_series_revisions(stored, self.market)) if stored else []

    def store(self, place: StoredMarket) -> None:
        place.write(self.dataset, self._changes.bar_dates)
        revisions = [change for change in self._changes.past if change.subject in BOOKED_SUBJECTS]
        place.add_revisions((str(change.date), change.symbol, change.detail) for change in revisions)
        replace_labels_and_series(place.driver, place.id, self.market)
        place.add_revisions(self._series_revisions)
        if changed := [*self._changes.bar_dates.tolist(), *(change.date for change in revisions)]:
            revise_prices(place.driver, place.id, self.market, epoch_day_of(str(min(changed))))


def _series_revisions(stored: Dataset, market: Market) -> Iterator[tuple[str, str, str]]:
    """The first past day on which each series has another value now, be it restated or only published late."""
    dates = market.dates[market.dates <= stored.bars.date.max()]
    before = MarketSeries(stored.series, dates)
    for name in sorted({*before.names} & {*market.series.names}):
        old, new = before[name], market.series[name][: len(dates)]
        for day in np.flatnonzero((old != new) & ~np.isnan(new))[:1]:
            yield str(dates[day]), SERIES + name, f"{old[day]:.6g} is now {new[day]:.6g}"


def _is_valid(dataset: Dataset, rules: MarketRules) -> bool:
    try:
        Market(dataset, rules, growing=True)
    except DataError:
        return False
    return True


def _under_stored_symbols(stored: Dataset, new: Dataset) -> Dataset:
    """The new copy with its moved histories under the symbols that the recorded decisions name."""
    if stored.bars.id is not None or new.bars.id is not None:
        return new
    return follow_moved_histories(stored, new, Pairs(stored.bars, new.bars), Changes())[0]


def _overwritten(stored: Dataset, new: Dataset, rules: MarketRules) -> tuple[Dataset, Changes]:
    """The last resort, if the two copies contradict each other: forget all that is stored about the new one's days."""
    first = new.bars.date.min()
    actions = stored.actions and take(stored.actions, stored.actions.date < first)
    earlier = replace(stored, bars=take(stored.bars, stored.bars.date < first, with_origin=False), actions=actions)
    merged, changes = merge(
        earlier if len(earlier.bars.date) else None, new, complete=True, stale_days=rules.stale_days
    )
    changes.bar_dates = np.union1d(stored.bars.date, new.bars.date)
    changes.past.append(Change(first.item(), "", "the data was taken as it stands", "days"))
    return merged, changes


def _market_with_closures(
    dataset: Dataset,
    rules: MarketRules,
    learnt: set[str],
    reopened: set[str],
    decided: Collection[str],
    accepted: Collection[str],
) -> Market:
    """The market without the days that prove to be closures, among those `reopened` and those yet to be booked."""
    while True:
        closures, extra = sorted({*dataset.about.closures, *learnt}), {LEARNT_CLOSURES: sorted(learnt)}
        about = replace(dataset.about, closures=tuple(closures), extra=dataset.about.extra | extra)
        market = Market(replace(dataset, about=about), rules, growing=True)
        unbooked = market.dates[market.last_day_by(min(decided)) + 1 :].astype(str).tolist() if decided else []
        dates = sorted({*reopened, *unbooked} - {*closures, *accepted})
        closure = next((date for date in dates if was_closure(market, market.last_day_by(date))), None)
        if closure is None:
            return market
        learnt = learnt | {closure}


def _members_as_known(stored: Dataset, merged: Dataset, decided: str) -> MemberTable:
    """Each decision was made on a list of the next day's members. News about that list applies from the next one."""
    assert merged.members is not None
    later = merged.bars.date[merged.bars.date > np.datetime64(decided)]
    until = later.min() if len(later) else next_session(merged.about, datetime.date.fromisoformat(decided)).date
    until = np.datetime64(until, "D")
    if stored.members is not None:
        return members_as_known(spells_of(stored.members), merged.members, until)
    everyone = [Spell(symbol, "", stored.bars.date.min(), NO_END) for symbol in stored.bars.symbol.names]
    return members_as_known(everyone, merged.members, until)
