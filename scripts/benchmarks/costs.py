"""What commissions, impact and deposits add to a replay in memory, from prices to the equity curve."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import nextopen
from benchmarks.measure import Figure, best_of
from benchmarks.workload import workload

ROUNDS = 7
COSTS: dict[str, Any] = {"fee_per_share": 0.005, "min_fee": 1, "impact": 1}
CASES: dict[str, dict[str, Any]] = {
    "commissions and impact": COSTS,
    "those, monthly deposits and interest": COSTS | {"deposits": "500/monthly", "cash_rate": 0.02},
}


def run(folder: Path) -> Iterator[Figure]:
    for assets in (10, 500):
        data = workload(assets, 5800)
        for start, source in (("from prices", data), ("on a loaded market", nextopen.load_market(data))):

            def replay(settings: dict[str, Any], source: Any = source) -> float:
                return best_of(1, lambda: nextopen.replay(source, "equal", cash=1e7, **settings).wealth)

            # Taking turns exposes all of them to the same disturbances.
            plain, *others = np.min([list(map(replay, [{}, *CASES.values()])) for _ in range(ROUNDS)], axis=0).tolist()
            for (name, settings), seconds in zip(CASES.items(), others, strict=True):
                at_most = 2 if settings is COSTS else None
                yield Figure(f"{assets} x 5,800 {start}: {name}", seconds, plain, "default costs", at_most=at_most)
