"""Orthogonal bandits (Ozkaya and Wang, 2020, after Shen et al., 2015). docs/bandits.md explains the readings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from nextopen.agents.bandits.arms import GROSS, NET, Arms, add_exploration_bonus, arms_of, play
from nextopen.agents.windowed import WindowAgent
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.agents.context import Day

_ROW = {"net": NET, "gross": GROSS}


class Bandit(WindowAgent):
    """An agent that picks the best-scoring systematic arm and the best idiosyncratic one, and mixes the two."""

    split: Annotated[int | None, Field(ge=1, description="how many arms are systematic; by default half of them")] = (
        None
    )
    reward: Annotated[
        Literal["gross", "net"], Field(description="the Sharpe ratio of 1 + r, as published, or of r")
    ] = "gross"
    scale: Annotated[
        Literal["sum", "l1"], Field(description="what an eigenvector is divided by: the paper's formula or its prose")
    ] = "sum"
    mix: Annotated[
        Literal["least-variance", "swapped"], Field(description="swapped is the paper's equation 3.2 as printed")
    ] = "least-variance"

    def scores(self, arms: Arms) -> Floats:
        raise NotImplementedError

    def on_start(self, day: Day) -> None:
        # Pulls are counted by rank, so they carry on when the universe changes. There are fewer arms than days.
        self.rounds, self.pulls = 0, np.zeros(self.window, np.int64)

    def on_close(self, day: Day) -> Floats | None:
        spectrum, l1 = day.spectrum(self.window), self.scale == "l1"
        arms = day.shared((arms_of, self.window, l1), lambda: arms_of(spectrum, l1))
        self.notice_left_out(day, spectrum.positions)
        scores, amounts = self.scores(arms), np.zeros(len(arms.scales))
        split, swapped = self.split or len(scores) // 2, self.mix == "swapped"
        first, second, share = play(arms, scores, split, swapped, amounts)
        if first < 0 and second < 0:
            self.wait(day)
            return None

        self._stuck = False
        self.rounds += 1
        signals = {"arms": len(scores), "systematic_share": share}
        if first >= 0:
            self.pulls[first] += 1
            signals["systematic_arm"], signals["systematic_score"] = first + 1, scores.item(first)
        if second >= 0:
            self.pulls[second] += 1
            signals["idiosyncratic_arm"], signals["idiosyncratic_score"] = second + 1, scores.item(second)
        day.log_all(signals)
        target = np.zeros(len(day.symbols))
        target[spectrum.positions] = spectrum.combined(amounts)
        return target


class UCB1(Bandit, name="ucb1"):
    """The orthogonal bandit that scores an arm by its Sharpe ratio plus a bonus for having been tried little."""

    def scores(self, arms: Arms) -> Floats:
        scores = arms.sharpe[_ROW[self.reward]].copy()
        add_exploration_bonus(scores, self.pulls, self.rounds, self.window)
        return scores


class PwUCB1(UCB1, name="pw-ucb1"):
    """The ucb1 score times the probability that the arm's Sharpe ratio beats the mean of all arms."""

    probability: Annotated[
        Literal["net", "gross"], Field(description="which returns it comes from; gross picks as ucb1 does")
    ] = "net"

    def scores(self, arms: Arms) -> Floats:
        return super().scores(arms) * arms.probability[_ROW[self.probability]]


class MaxPSR(Bandit, name="max-psr"):
    """The orthogonal bandit that plays the arms most likely to beat the mean Sharpe ratio of all arms."""

    def scores(self, arms: Arms) -> Floats:
        return arms.z[_ROW[self.reward]]  # The probabilities themselves would round to 1 and tie.
