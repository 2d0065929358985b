"""The training data: what was known of each asset on each evening, and what holding it then earned."""

from __future__ import annotations

import datetime
from dataclasses import dataclass

import numpy as np

from nextopen.agents.learned.features import Features, is_complete
from nextopen.market.dataset import DAY, Bools, Dates, Floats, Ints
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

BLOCK_DAYS = 256  # Days are read in blocks, so that assets take memory only while they are listed.
MAX_ASSET_DAYS = 30_000_000
DAYS_A_YEAR = 365.25


@dataclass(frozen=True)
class TrainingData:
    """The days that a map is trained on, and two flat tables, each in order of day and then of asset.

    A *day* is an evening's decision and the next trading day, on which it is carried out. A *candidate* is an asset
    that had every feature on the evening, so a map can give it weight. A *position* is an asset that was in the
    universe on that evening or the one before, so it may be held or traded.

    An evening on which too few assets have the features counts as having an empty universe. Everything is sold on the
    first day of such a stretch, and the rest of it is left out.
    """

    # For each day:
    evenings: Dates
    mornings: Dates
    age: Ints  # how many trading days ago the morning was
    candidate_counts: Ints
    position_counts: Ints

    # For each candidate:
    values: Floats  # a column for each feature
    log_market_weight: Floats  # NaN where unknown, and empty unless asked for

    # For each position:
    asset: np.ndarray
    stays: Bools  # whether it is still in the universe; if not, it is sold whatever the trading rules say
    wanted: np.ndarray  # its candidate on the evening; -1 for none
    held: np.ndarray  # its candidate on the evening before; -1 for none
    overnight: np.ndarray  # the return from the evening's close to the open
    intraday: np.ndarray  # from the open to the close
    held_return: np.ndarray  # from the previous open to this one

    @property
    def days(self) -> int:
        return len(self.mornings)

    @property
    def days_with_candidates(self) -> int:
        return int(np.count_nonzero(self.candidate_counts))

    @property
    def position_bounds(self) -> Ints:
        """Where each day's positions begin, and where the last day's end."""
        return np.r_[0, np.cumsum(self.position_counts)]

    @property
    def calendar_days(self) -> Ints:
        """From each evening to its morning."""
        return (self.mornings - self.evenings).astype(int)

    @property
    def years(self) -> float:
        return float(self.calendar_days.sum()) / DAYS_A_YEAR

    def spans(self) -> list[slice]:
        """The unbroken stretches of days with candidates."""
        changes = np.flatnonzero(np.diff(self.candidate_counts > 0, prepend=False, append=False))
        return [slice(begin, end) for begin, end in changes.reshape(-1, 2)]

    def span_dates(self) -> list[tuple[datetime.date, datetime.date]]:
        return [(self.evenings[span][0].item(), self.mornings[span][-1].item()) for span in self.spans()]

    def by_evening(self, values: np.ndarray) -> list[np.ndarray]:
        """Split values of the candidates by evening, for the evenings that have any."""
        return np.split(values, np.cumsum(self.candidate_counts[self.candidate_counts > 0])[:-1])

    def over_each_evening(self, reduce: np.ufunc, values: Floats) -> Floats:
        """For each candidate, a sum, maximum or the like of the values of all that evening's candidates."""
        counts = self.candidate_counts[self.candidate_counts > 0]
        return np.repeat(reduce.reduceat(values, np.cumsum(counts) - counts), counts)


def days_within(view: MarketView, years: float) -> int:
    """How many daily returns the last `years` hold."""
    dates = view.dates(view.history + 1)
    return int((dates >= dates[-1] - round(years * DAYS_A_YEAR) * DAY).sum()) - 1


def read_training_data(
    view: MarketView, features: Features, days: int, min_coverage: float = 0.0, with_caps: bool = False
) -> TrainingData:
    """Of the last `days` days, those on which at least the share `min_coverage` of the universe had every feature."""
    universes = [view.earlier(back).assets for back in range(days, 0, -1)]
    if sum(map(len, universes)) > MAX_ASSET_DAYS:
        raise AgentError(f"the limit on training data is {MAX_ASSET_DAYS:,} asset-days: train on fewer years")
    blocks, candidates = [], 0
    for begin in range(0, max(days, 1), BLOCK_DAYS):
        end = min(begin + BLOCK_DAYS, days)
        before = universes[begin - 1] if begin else np.empty(0, np.int64)
        block_view, block_universes = view.earlier(days - end), [before, *universes[begin:end]]
        blocks.append(_read_block(block_view, features, block_universes, candidates, min_coverage, with_caps))
        candidates += len(blocks[-1]["values"])
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    dates, is_used = view.dates(days + 1), columns["position_counts"] > 0
    daily = {"evenings": dates[:-1], "mornings": dates[1:], "age": np.arange(days)[::-1]}
    daily |= {name: columns.pop(name) for name in ("candidate_counts", "position_counts")}
    return TrainingData(**{name: values[is_used] for name, values in daily.items()}, **columns)


def _read_block(
    view: MarketView, features: Features, universes: list[Ints], candidates: int, min_coverage: float, with_caps: bool
) -> dict[str, np.ndarray]:
    """Columns of `TrainingData` for the evenings up to yesterday's.

    The first of `universes` is that of the evening before the block, and `candidates` counts those in earlier blocks.
    """
    assets, days = np.unique(np.concatenate(universes)), len(universes)
    members = np.zeros((days, len(assets)), bool)
    for row, universe in zip(members, universes, strict=True):
        row[np.searchsorted(assets, universe)] = True

    # Today's row is read too, since the view ends there, but no decision of today's can be judged yet.
    with_today = np.vstack([members, np.zeros(len(assets), bool)])
    values = features.recent(view, assets, with_today)[:-1]
    is_candidate = is_complete(values)
    is_thin = is_candidate.sum(axis=1) < np.maximum(min_coverage * members.sum(axis=1), 1)
    is_candidate[is_thin] = members[is_thin] = False

    caps = (
        Features(["cap"]).recent(view, assets, with_today)[1:-1, :, 0][is_candidate[1:]] if with_caps else np.empty(0)
    )
    first_number = candidates - is_candidate[0].sum()
    number = np.where(is_candidate, first_number + np.cumsum(is_candidate).reshape(members.shape) - 1, -1)
    overnight = np.nan_to_num(view.overnight_array(days, assets))
    intraday = np.nan_to_num(view.intraday_array(days, assets))
    is_position = members[:-1] | members[1:]
    return {
        "candidate_counts": is_candidate[1:].sum(axis=1),
        "position_counts": is_position.sum(axis=1),
        "values": values[1:][is_candidate[1:]],
        "log_market_weight": caps,
        "asset": np.broadcast_to(assets.astype(np.uint32), is_position.shape)[is_position],
        "stays": members[1:][is_position],
        "wanted": number[1:][is_position].astype(np.int32),
        "held": number[:-1][is_position].astype(np.int32),
        "overnight": overnight[1:][is_position].astype(np.float32),
        "intraday": intraday[1:][is_position].astype(np.float32),
        "held_return": ((1 + intraday[:-1]) * (1 + overnight[1:]) - 1)[is_position].astype(np.float32),
    }
