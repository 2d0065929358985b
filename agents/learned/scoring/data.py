"""The training data: what was known of each asset on each evening, and what holding it then earned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nextopen.agents.learned.features import Features, is_complete
from nextopen.market.dataset import DAY, Dates, Floats, Ints
from nextopen.market.view import MarketView
from nextopen.support.errors import AgentError

BLOCK_DAYS = 256  # Days are read in blocks, so that assets take memory only while they are listed.
MAX_ASSET_DAYS = 30_000_000
DAYS_A_YEAR = 365.25


@dataclass(frozen=True)
class TrainingData:
    """The days that a map is trained on, as two flat tables, each in order of time and then of asset.

    A *candidate* is an asset that had every feature on one evening, so a map can give it weight. A *position* is an
    asset on one morning that was a candidate on the last evening or the one before, so it may be bought or sold.
    """

    dates: Dates  # the evenings, then the day on which the last decision is carried out
    values: Floats  # candidates by features
    log_market_weight: Floats  # of each candidate; NaN where unknown, and empty unless asked for
    candidate_bounds: Ints  # where each evening's candidates begin
    position_bounds: Ints  # where each morning's positions begin
    held: np.ndarray  # for each position, its candidate two evenings ago, which is now held; -1 for none
    wanted: np.ndarray  # for each position, its candidate last evening; -1 for none
    held_return: np.ndarray  # for each position, from the previous open to this one
    intraday: np.ndarray  # for each position, from this open to the close

    @property
    def days(self) -> int:
        return len(self.dates) - 1

    @property
    def days_with_candidates(self) -> int:
        return int(np.count_nonzero(np.diff(self.candidate_bounds)))

    @property
    def years(self) -> float:
        return float((self.dates[-1] - self.dates[0]).astype(int)) / DAYS_A_YEAR

    def over_each_evening(self, reduce: np.ufunc, values: Floats) -> Floats:
        """For each candidate, a sum, maximum or the like of the values of all that evening's candidates."""
        counts = np.diff(self.candidate_bounds)
        return np.repeat(reduce.reduceat(values, self.candidate_bounds[:-1][counts > 0]), counts[counts > 0])


def days_within(view: MarketView, years: float) -> int:
    """How many daily returns the last `years` hold."""
    dates = view.dates(view.history + 1)
    return int((dates >= dates[-1] - round(years * DAYS_A_YEAR) * DAY).sum()) - 1


def read_training_data(view: MarketView, features: Features, days: int, with_caps: bool = False) -> TrainingData:
    """The last `days` days, less those at the start on which no asset had every feature."""
    universes = [view.earlier(back).assets for back in range(days, 0, -1)]
    if sum(map(len, universes)) > MAX_ASSET_DAYS:
        raise AgentError(f"the limit on training data is {MAX_ASSET_DAYS:,} asset-days: train on fewer years")
    blocks, candidates = [], 0
    for begin in range(0, max(days, 1), BLOCK_DAYS):
        end = min(begin + BLOCK_DAYS, days)
        before = universes[begin - 1] if begin else np.empty(0, np.int64)
        blocks.append(
            _read_block(view.earlier(days - end), features, [before, *universes[begin:end]], candidates, with_caps)
        )
        candidates += len(blocks[-1][0])
    values, caps, candidate_counts, position_counts, held, wanted, held_return, intraday = (
        np.concatenate(parts) for parts in zip(*blocks, strict=True)
    )
    first = int(np.argmax(candidate_counts > 0)) if candidates else days
    candidate_bounds, position_bounds = (
        np.r_[0, np.cumsum(counts[first:])] for counts in (candidate_counts, position_counts)
    )
    dates = view.dates(days - first + 1)
    return TrainingData(dates, values, caps, candidate_bounds, position_bounds, held, wanted, held_return, intraday)


def _read_block(
    view: MarketView, features: Features, universes: list[Ints], candidates: int, with_caps: bool
) -> tuple[np.ndarray, ...]:
    """The evenings up to yesterday's. The first of `universes` is the evening before the block."""
    assets, days = np.unique(np.concatenate(universes)), len(universes)
    members = np.zeros((days, len(assets)), bool)
    for row, universe in zip(members, universes, strict=True):
        row[np.searchsorted(assets, universe)] = True

    # Today's row is read too, since the view ends there, but no decision of today's can be judged yet.
    with_today = np.vstack([members, np.zeros(len(assets), bool)])
    values = features.recent(view, assets, with_today)[:-1]
    chosen = is_complete(values)
    caps = Features(["cap"]).recent(view, assets, with_today)[1:-1, :, 0][chosen[1:]] if with_caps else np.empty(0)
    number = np.where(chosen, np.cumsum(chosen).reshape(chosen.shape) - 1 + candidates - chosen[0].sum(), -1)

    overnight = np.nan_to_num(view.overnight_array(days, assets))
    intraday = np.nan_to_num(view.intraday_array(days, assets))
    held_return = (1 + intraday[:-1]) * (1 + overnight[1:]) - 1
    traded = chosen[:-1] | chosen[1:]
    return (
        values[1:][chosen[1:]],
        caps,
        chosen[1:].sum(axis=1),
        traded.sum(axis=1),
        number[:-1][traded].astype(np.int32),
        number[1:][traded].astype(np.int32),
        held_return[traded].astype(np.float32),
        intraday[1:][traded].astype(np.float32),
    )
