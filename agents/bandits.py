"""Orthogonal bandits (Ozkaya and Wang, 2020, after Shen et al., 2015). docs/bandits.md explains the readings."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import Field

from nextopen.agents.arms import GROSS, NET, Arms, arms_of, best_of_each, mix, upper_bounds
from nextopen.agents.spectrum import WindowAgent, spectrum_of
from nextopen.market.dataset import Floats

if TYPE_CHECKING:
    from nextopen.market.view import Day

_ROW = {"net": NET, "gross": GROSS}


class Bandit(WindowAgent):
    """Picks the best-scoring systematic arm and the best idiosyncratic one, and mixes the two."""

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
        # Arms are known by rank, so this outlasts any change of the universe. There are fewer arms than days.
        self.rounds, self.pulls = 0, np.zeros(self.window, np.int64)

    def on_close(self, day: Day) -> Floats | None:
        window, l1 = self.window, self.scale == "l1"
        arms = day.shared((arms_of, window, l1), lambda: arms_of(spectrum_of(day, window), l1))
        scores = self.scores(arms)
        first, second = best_of_each(scores, self.split or len(scores) // 2)
        if first < 0 and second < 0:
            self.wait(day)
            return None

        self._stuck = False
        self.rounds += 1
        day.log("arms", len(scores))
        if first >= 0:
            self.pulls[first] += 1
            day.log("systematic_arm", first + 1)
            day.log("systematic_score", scores[first])
        if second >= 0:
            self.pulls[second] += 1
            day.log("idiosyncratic_arm", second + 1)
            day.log("idiosyncratic_score", scores[second])

        if first < 0 or second < 0:
            share = float(first >= 0)
            first = second = max(first, second)
        else:
            one, other = arms.variances.item(first), arms.variances.item(second)
            share = (other if self.mix == "least-variance" else one) / (one + other)
        day.log("systematic_share", share)
        return mix(arms.weights, first, second, share, arms.positions, len(day.symbols))


class UCB1(Bandit, name="ucb1"):
    """The orthogonal bandit that scores an arm by its Sharpe ratio plus a bonus for having been tried little."""

    def scores(self, arms: Arms) -> Floats:
        return upper_bounds(arms.sharpe[_ROW[self.reward]], self.pulls, self.rounds, self.window)


class PwUCB1(UCB1, name="pw-ucb1"):
    """The ucb1 score times the probability that the arm's Sharpe ratio beats the mean of all arms."""

    probability: Annotated[
        Literal["net", "gross"], Field(description="the returns that it comes from; from gross ones it is 0 or 1")
    ] = "net"

    def scores(self, arms: Arms) -> Floats:
        return super().scores(arms) * arms.probability[_ROW[self.probability]]


class MaxPSR(Bandit, name="max-psr"):
    """The orthogonal bandit that plays the arms most likely to beat the mean Sharpe ratio of all arms."""

    def scores(self, arms: Arms) -> Floats:
        return arms.z[_ROW[self.reward]]  # the probabilities themselves round to 1 and tie
