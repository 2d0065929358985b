"""The online agents beside universal-portfolios, on as many assets and days as the NYSE(O) dataset has."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import nextopen
from benchmarks.measure import Figure, best_of, timed_process
from benchmarks.workload import SCRIPTS, peer_python, prices

ASSETS, DAYS, PEER = 36, 5652, "universal-portfolios"


def run(folder: Path) -> Iterator[Figure]:
    """Both sides start from a frame of prices. Ours also checks them, and keeps every fill."""
    closes = prices(ASSETS, DAYS)[1]
    np.save(folder / "closes.npy", closes)
    frame = pd.DataFrame(closes, pd.bdate_range("1970-01-01", periods=DAYS), [f"A{n}" for n in range(ASSETS)])
    for agent in ("eg", "pamr", "olmar", "ons"):

        def wealth(agent: str = agent) -> float:
            return nextopen.replay(frame, agent, cost_bps=0, closes_only_fill="previous-close").wealth.iloc[-1, 0] / 1e6

        command = [
            peer_python(PEER),
            SCRIPTS / "peers" / "universal_portfolios.py",
            folder / "closes.npy",
            agent.upper(),
        ]
        # Taking turns exposes both sides to the same disturbances.
        rounds = [(best_of(3, wealth), json.loads(timed_process(command).stdout)) for _ in range(3)]
        if (
            agent in ("eg", "pamr") and abs(wealth() / rounds[0][1]["wealth"] - 1) > 1e-6
        ):  # docs/online.md has the rest.
            raise RuntimeError(f"{agent} and {PEER} disagree")
        ours, theirs = min(seconds for seconds, _ in rounds), min(peer["seconds"] for _, peer in rounds)
        yield Figure(f"{agent}, {ASSETS} assets x {DAYS:,} days", ours, theirs, PEER, at_most=1 / 5)
