"""Whether a file's prices show the splits that it lists, or were adjusted for them already."""

from __future__ import annotations

import numpy as np

from nextopen.feeds.rows import TEXT, Rows, codes_in, keys, sort, where
from nextopen.market.dataset import Bools, Floats, Ints, parse_ratio

ADVICE = "mend the row, or settle it with --read prices=as-traded or prices=split-adjusted"
CLEAR = 0.15  # the logarithm of the smallest split that stands out from a day's move
LARGE = 0.35  # from 3-for-2 up


def bar_of(bars: Rows, actions: Rows, kind: str) -> tuple[Ints, Ints]:
    """The rows of one kind of action that fall between two of the sorted `bars`, and the later bar of each."""
    key = "id" if "id" in bars and "id" in actions else "symbol"
    names = codes_in(actions.get(key, TEXT), bars[key].names)
    rows = np.flatnonzero(where(actions["kind"], kind.__eq__) & (names >= 0) & ~np.isnat(actions["date"]))
    holders = bars.holder.codes
    if not len(rows) or not len(bars):
        return rows[:0], rows[:0]
    owner = np.full(len(bars[key].names), -1)
    owner[bars[key].codes] = holders
    owners = owner[names[rows]]
    at = np.searchsorted(keys(holders, bars["date"]), keys(owners, actions["date"][rows])).clip(0, len(bars) - 1)
    inside = (
        (at > 0) & (holders[at] == owners) & (holders[at - 1] == owners) & (bars["date"][at] >= actions["date"][rows])
    )
    return rows[inside], at[inside]


def ratios(actions: Rows, rows: Ints) -> Floats:
    """A ratio that is no number counts as 1 here; `Market` refuses it by its row."""
    text = actions.get("ratio", TEXT)
    return np.array([float(parse_ratio(name) or 1) for name in text.names])[text.codes[rows]]


def falls(bars: Rows, at: Ints, use_open: bool = True) -> Floats:
    """The logarithm of the fall from the close before each bar to its open or, if that is in doubt, its close."""
    price = bars["close"][at]
    if use_open and "open" in bars:
        price = np.where(np.abs(np.log(bars["open"][at] / price)) < CLEAR, bars["open"][at], price)
    return np.log(bars["close"][at - 1] / price)


def _plainly_shown(fall: Floats, size: Floats) -> tuple[Floats, Bools]:
    """How many times each split shows in the price (1, 0 or -1), and whether that is beyond doubt."""
    shown = np.clip(np.round(fall / size), -1, 1)
    return shown, np.abs(fall - shown * size) <= np.minimum(0.35 * np.abs(size), 0.4)


def hides_splits(bars: Rows, actions: Rows, notes: list[str]) -> bool:
    """Whether prices that are said to be as traded run on through over a tenth of their splits."""
    if not where(actions["kind"], "split".__eq__).any():
        return False
    bars = sort(bars.only("date", "symbol", "id", "open", "close"))
    (rows, at), (paying, paid) = bar_of(bars, actions, "split"), bar_of(bars, actions, "dividend")
    cash = np.bincount(paid, np.nan_to_num(actions.get("amount")[paying]), len(bars))[at]
    size = np.log(ratios(actions, rows))
    shown, near = _plainly_shown(falls(bars, at) - np.log1p(cash / bars["close"][at]), size)
    # A spin-off may well undo what a reverse split does to the price.
    level = near & (shown == 0) & (np.abs(size) >= CLEAR) & ~np.isin(at, bar_of(bars, actions, "spinoff")[1])
    if level.sum() > len(at) / 10:
        return True
    if level.any():  # so few are more likely faults of their own rows than a way of adjusting
        some = ", ".join(f"{bars.holder[row]} on {bars['date'][row]}" for row in at[level][:5])
        notes.append(f"{actions.origin.file}: kept {level.sum()} of {len(at)} splits though prices stay level: {some}.")
    return False


def times_shown(bars: Rows, at: Ints, split: Floats, fall: Floats, usual: int | None) -> Floats:
    """For each split: 1 if prices are as traded, 0 if adjusted, and -1 if adjusted twice or the ratio is upside down.

    `usual` is the habit of the file's layout, if it has one.
    """
    size = np.log(split)
    shown, near = _plainly_shown(fall, size)
    # A rally can hide a small split, so a level price proves only that a large one was adjusted for.
    sure = near & (np.abs(size) >= np.where(shown == 1, CLEAR, LARGE))
    if "adj_close" in bars:
        step = np.diff(np.log([bars["adj_close"][row] / bars["close"][row] for row in (at - 1, at)]), axis=0)[0]
        stepped = np.abs(step - size) < 0.35 * np.abs(size)
        # An adjusted close that is itself wrong must not overrule the prices.
        stepped &= ~sure | (shown == 1)
        level = (np.abs(step) < 0.35 * np.abs(size)) & (np.abs(size) < LARGE) & ~sure
        shown, sure = np.where(stepped, 1, np.where(level, 0, shown)), sure | stepped | level
    verdicts = shown[sure]
    usual = next((verdict for verdict in (1, 0, -1) if (verdicts == verdict).sum() > 0.75 * len(verdicts)), usual)
    if usual is None:
        sure |= near & (np.abs(size) >= 0.04) & (shown == 1)
    else:
        # A modest split on a wild day can pass for none, so it takes a large one to go against the rest.
        follows = (~sure | ((np.abs(size) < LARGE) & (len(verdicts) > 4))) & (np.abs(fall - usual * size) < 0.3)
        shown, sure = np.where(follows, usual, shown), sure | follows
    for row, ratio, drop, settled, times in zip(at, split, fall, sure, shown, strict=True):
        action = f"{bars.holder[row]} has a split of {ratio:g} on {bars['date'][row]}"
        if not settled:
            raise bars.origin.error(row, f"{action}, but its price moves {np.expm1(-drop):+.0%}: {ADVICE}")
        if times == 0 and abs(np.log(ratio)) > LARGE:
            nearby = np.arange(max(row - 20, 1), min(row + 21, len(bars)))
            nearby = nearby[(bars.holder.codes[[nearby - 1, nearby]] == bars.holder.codes[row]).all(axis=0)]
            sizes = np.abs(falls(bars, nearby, False))  # the ratio may be upside down as well
            jumps = nearby[(np.abs(sizes - abs(np.log(ratio))) < 0.1) & ~np.isin(nearby, at)]
            if len(jumps):
                raise bars.origin.error(
                    row, f"{action}, but its price jumps on {bars['date'][jumps[0]]}: mend the date"
                )
    return shown


def check_no_splits(bars: Rows) -> None:
    """Refuse sorted prices that list no split, yet fall overnight to a third or a quarter, or rise fivefold or so."""
    close, holders, dates = bars["close"], bars.holder.codes, bars["date"]
    at = 1 + np.flatnonzero(((change := close[1:] / close[:-1]) < 1 / 1.8) | (change > 4.5))
    at = at[(holders[at] == holders[at - 1]) & (dates[at] - dates[at - 1] < np.timedelta64(7, "D")) & (close[at] > 1)]
    ratio = np.exp(np.abs(falls(bars, at)))
    whole = np.abs(ratio / ratio.round() - 1) < 0.03
    # Crashes land on whole ratios only by chance, and one halving may be a crash.
    if len(bars) >= 20 and whole.sum() > len(at) / 2 and (whole.sum() > 2 or ratio[whole].max() > 2.5):
        row, likely = max(zip(at[whole], ratio[whole].round(), strict=True), key=lambda jump: jump[1])
        terms = f"{likely:g}-for-1" if close[row] < close[row - 1] else f"1-for-{likely:g}"
        cause = f"{bars.holder[row]} moves on {dates[row]} as in a {terms} split, but no split is listed"
        advice = "add the splits or an adjusted close; if the move is real, insist with --read prices=as-traded"
        raise bars.origin.error(row, f"{cause}: {advice}")
