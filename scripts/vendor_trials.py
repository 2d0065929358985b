"""Read thousands of made-up vendor files with faults, and count how each comes out: `vendor_trials.py [TRIALS]`."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from vendor_faults import FAULTS, trial

if __name__ == "__main__":
    trials = {seed: trial(seed) for seed in range(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)}
    for seed, found in trials.items():
        if found.outcome == "wrong" or (found.outcome, found.fault) == ("refused", "none"):
            print(seed, *found, sep=" | ")
    for fault in [*FAULTS, "all"]:
        counts = Counter(found.outcome for found in trials.values() if fault in (found.fault, "all"))
        print(f"{fault:26}", *(f"{counts[outcome]:6,} {outcome}" for outcome in ("right", "refused", "wrong")))
