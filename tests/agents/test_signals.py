"""`on_history`, its check for look-ahead, and the frames that research gets."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pytest
from markets import cut, date, market

import nextopen
from nextopen import Agent, AgentError

DATA = nextopen.synthetic(25, 420, seed=2, turnover=0.3)
MARKET = nextopen.load_market(DATA)


class Signal(Agent):
    compute: Callable

    def on_history(self, history):
        return {"signal": self.compute(history)}

    def on_close(self, day):
        if day.history % 100 == 0 and "signal" in day.characteristic_names:
            day.log("signal", day.characteristic("signal"))


def replay(compute, data=MARKET):
    return nextopen.replay(data, Signal(compute=compute), debug=True)


def fitted(history):
    x, y = history.returns.fillna(0).to_numpy()[:-1].ravel(), history.returns.fillna(0).to_numpy()[1:].ravel()
    return history.returns * (x @ y / (x @ x))


def fitted_once_there_is_enough(history):
    if len(history.dates) < 400:
        raise ValueError("too few days")
    return fitted(history)


CHEATS = {
    "a negative shift": lambda h: h.returns.shift(-1),
    "a shift of a flag": lambda h: h.returns.shift(-1) > 0,
    "the full sample's mean": lambda h: h.prices / h.prices.mean(),
    "the full sample's spread": lambda h: h.returns / h.returns.std(),
    "a fit": fitted,
    "a fit that needs many days": fitted_once_there_is_enough,
    "a centred window": lambda h: h.prices.rolling(21, center=True, min_periods=1).mean(),
    "a warm-up filled backwards": lambda h: h.prices.rolling(60).mean().bfill(),
    "halts filled backwards": lambda h: h.prices.bfill().pct_change(100),
    "halts interpolated": lambda h: h.prices.interpolate(),
    "survivors": lambda h: h.returns.loc[:, h.prices.iloc[-1].notna()],
    "complete histories": lambda h: h.prices.dropna(axis=1).pct_change(20),
    "today's members": lambda h: h.returns.where(np.broadcast_to(h.members.iloc[-1], h.returns.shape)),
    "the eve of a delisting": lambda h: h.returns.mask(
        h.prices.shift(-1).isna() & h.prices.shift(-1, fill_value=1).isna()
    ),
    "the month's last close": lambda h: h.prices.groupby(h.dates.to_period("M")).transform("last"),
    "prices adjusted backwards": lambda h: h.prices / h.prices.ffill().iloc[-1],
    "a late start hidden by zeros": lambda h: h.returns.shift(-1).iloc[350:].reindex(h.dates).fillna(0),
    "a series": lambda h: h.series["vix"] > h.series["vix"].median(),
    "a tiny leak": lambda h: h.returns + 1e-4 * h.returns.shift(-1).fillna(0),
    "no seed": lambda h: np.random.default_rng().random(h.prices.shape),
}
HONEST = {
    "momentum": lambda h: h.prices.pct_change(126),
    "a z-score across assets": lambda h: h.returns.sub(h.returns.mean(axis=1), axis=0).div(
        h.returns.std(axis=1), axis=0
    ),
    "ranks": lambda h: h.returns.where(h.members).rank(axis=1, pct=True),
    "an expanding mean": lambda h: h.prices / h.prices.expanding().mean(),
    "smoothing": lambda h: h.returns.ewm(span=20).std(),
    "a rolling beta": lambda h: h.returns.rolling(60).corr(h.returns.mean(axis=1)),
    "a breakout": lambda h: h.prices > h.highs.rolling(20).max().shift(),
    "month ends": lambda h: h.prices.resample("ME").last().pct_change().shift().reindex(h.dates, method="ffill"),
    "single precision": lambda h: (r := h.returns.astype(np.float32)).sub(r.mean(axis=1), axis=0),
    "sums in another order": lambda h: h.prices.add(h.prices.fillna(0).to_numpy()[:, ::-1].sum(axis=1), axis=0),
    "a sum that is zero": lambda h: h.returns.sub(h.returns.mean(axis=1), axis=0).sum(axis=1),
    "a division by zero": lambda h: 1 / (h.returns * 0),
    "an array": lambda h: np.log(h.volumes.to_numpy() * h.opens.to_numpy() / h.lows.to_numpy()),
    "a characteristic": lambda h: h.characteristic("roa").where(h.characteristic("sector") == "energy"),
    "a series": lambda h: h.series["vix"] > h.series["vix"].rolling(20).median(),
    "nothing": lambda h: h.prices.shift(1000),
}


@pytest.mark.parametrize("name", CHEATS)
def test_look_ahead_is_refused_by_frame_asset_and_date(name):
    where = "signal on" if name == "a series" else r"signal for [A-Z]{3}\S* on"
    with pytest.raises(AgentError, match=rf"looks ahead: {where} 200\d-\d\d-\d\d is"):
        replay(CHEATS[name])


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_signal_passes(name):
    assert replay(HONEST[name]).runs["status"].tolist() == ["finished"]


def test_look_ahead_fails_that_run_alone_before_it_trades():
    with pytest.warns(RuntimeWarning, match="looks ahead"):
        results = nextopen.replay(MARKET, {"cheat": Signal(compute=fitted), "equal": "equal"})
    assert results.runs["status"].tolist() == ["failed", "finished"]
    assert set(results.fills["run"]) == {"equal"}


def test_an_agent_reads_todays_row_under_todays_symbols():
    signals = replay(lambda history: history.prices.pct_change(5)).signals
    for close in nextopen.Replay(MARKET, "hold"):
        if close.market.history in (100, 400):
            prices, logged = close.market.prices(6), signals[signals["date"] == str(close.date)]
            expected = (prices.iloc[-1] / prices.iloc[0] - 1).dropna()
            assert dict(zip(logged["symbol"], logged["value"], strict=True)) == pytest.approx(expected.to_dict())


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        (lambda h: h.prices.resample("ME").last(), "in its index, which is not a trading day"),
        (lambda h: h.prices.add_prefix("x"), "xAAA in its columns"),
        (lambda h: h.characteristic("sector"), "must hold numbers"),
        (lambda h: np.ones((3, 3)), r"has the shape \(3, 3\)"),
        (lambda h: pd.concat([h.prices, h.prices]), "twice in its index"),
        (lambda h: h.prices.iloc[419] * 0 + h.prices, "cannot be checked"),
    ],
)
def test_a_frame_that_cannot_be_read_by_day_and_asset_is_refused(compute, cause):
    with pytest.raises(AgentError, match=cause):
        replay(compute)


CALLS = []


class Counted(Agent):
    lookback: int = 5
    top: int = 1

    def on_history(self, history):
        self.peek = history
        CALLS.append((self.lookback, len(history.dates)))
        return {"momentum": history.prices.pct_change(self.lookback)}

    def on_close(self, day):
        assert not hasattr(self, "peek")
        return dict.fromkeys(day.characteristic("momentum").sort_values().index[: self.top], 1 / self.top)


def test_a_sweep_computes_a_signal_once_for_the_points_that_share_it():
    CALLS.clear()
    grid = {"lookback": [5, 9], "top": [1, 2], "cost_bps": [0, 5], "stop_loss": [None, 0.1]}
    ranked = nextopen.sweep(MARKET, Counted, grid, jobs=1, end="2000-03-01")
    assert sorted(call for call in CALLS if call[1] == 420) == [(5, 420), (9, 420)]
    alone = nextopen.replay(MARKET, Counted(lookback=9, top=2, stop_loss=0.1), cost_bps=5, end="2000-03-01")
    assert alone.wealth.iloc[-1, 0] in ranked.results().wealth.iloc[-1].tolist()


def test_the_frames_by_hand_with_an_asset_that_left():
    actions = [
        (1, "A", "split", {"ratio": "2"}),
        (2, "A", "dividend", {"amount": 1}),
        (2, "B", "delist", {"amount": 1}),
    ]
    prices = {"A": [20, 10, 9, 18], "B": [4, 4, None, 7]}
    data = nextopen.load_market(market(prices, actions, [("A", 2, None), ("B", 0, 2)], volume=100))
    history, nan = data.history(), np.nan
    assert history.symbols.tolist() == ["A", f"B~B@{date(0)}", "B"]
    np.testing.assert_allclose(history.prices.T, [[20, 20, 20, 40], [4, 4, nan, nan], [nan, nan, nan, 7]])
    np.testing.assert_allclose(history.returns.T, [[nan, 0, 0, 1], [nan, 0, -0.75, nan], [nan] * 4])
    assert history.volumes["A"].tolist() == [100, 50, 50, 50]
    assert history.members.T.astype(int).to_numpy().tolist() == [[0, 1, 1, 1], [1, 0, 0, 0], [0] * 4]
    assert data.history(date(1)).symbols.tolist() == ["A", "B"]
    with pytest.raises(AgentError, match="the data has no highs"):
        _ = history.highs


def test_the_past_that_an_agent_gets_is_the_history_of_the_data_cut_that_evening():
    class Trainer(Agent):
        def on_close(self, day):
            if day.history % 140 == 139:
                past, then = day.past(), nextopen.load_market(cut(DATA, day.date)).history()
                for name in ("prices", "opens", "highs", "lows", "returns", "volumes", "members", "series"):
                    pd.testing.assert_frame_equal(getattr(past, name), getattr(then, name), check_exact=True)
                pd.testing.assert_frame_equal(past.characteristic("sector"), then.characteristic("sector"))
                assert set(day.symbols) == set(past.symbols[past.members.iloc[-1]])
                day.log("assets", len(past.symbols))

    counts = nextopen.replay(MARKET, Trainer, debug=True).signals["value"].tolist()
    assert len(counts) == 3 and 25 < counts[0] < counts[-1]
