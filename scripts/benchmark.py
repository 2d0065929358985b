"""Time Nextopen beside its peers and its floors, in one run.

python scripts/benchmark.py              every section
python scripts/benchmark.py peers paper  only those
"""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

import benchmarks
from benchmarks.measure import Figure


def sections() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(benchmarks.__path__))
    return [name for name in names if name not in ("measure", "workload")]


def row(figure: Figure) -> str:
    reference = ratio = target = ""
    if figure.reference is not None:
        share = figure.ours / figure.reference
        reference = f"{figure.reference:.4g} {figure.unit} ({figure.against})"
        ratio = times(share)
        if figure.at_most is not None:
            target = f"{times(figure.at_most)}: {'met' if share <= figure.at_most else 'MISSED'}"
    return f"| {figure.name} | {figure.ours:.4g} {figure.unit} | {reference} | {ratio} | {target} |"


def times(share: float) -> str:
    return f"1/{1 / share:.1f}" if 0 < share < 0.95 else f"{share:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("section", nargs="*", help=", ".join(sections()))
    chosen = parser.parse_args().section or sections()
    if unknown := set(chosen) - set(sections()):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for name in chosen:
        print(f"\n| {name} | Nextopen | Reference | Ratio | Target |\n|---|---|---|---|---|")
        with tempfile.TemporaryDirectory() as folder:
            for figure in importlib.import_module(f"benchmarks.{name}").run(Path(folder)):
                print(row(figure), flush=True)


if __name__ == "__main__":
    main()
