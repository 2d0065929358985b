"""The public API, as a user's editor and type checker see it."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nextopen

# Each line that ends with a comment must draw a message from mypy that has the comment's text in it.
PROGRAM = """
import pandas as pd
import nextopen
from nextopen import Agent, Day, paper, statistics

class Mine(Agent):
    top: int = 3

    def on_close(self, day: Day) -> dict[str, float]:
        reveal_type(day)  # agents.context.Day
        reveal_type(day.returns(5))  # DataFrame
        return dict.fromkeys(day.symbols[: self.top], 1 / self.top)

market = nextopen.load_market({"A": pd.DataFrame(), "actions": ["a.csv", "b.csv"]}, also="SPY")
results = nextopen.replay(market, [Mine(top=2), Mine, "equal"], cost_bps=5, size_at="close")
reveal_type(results.fills)  # DataFrame
reveal_type(results.names)  # list[str]
sweep = nextopen.sweep("folder", {"mine": Mine}, {"top": range(5)}, windows=[("2020-01-01", None)])
reveal_type(sweep.verdict.deflated_sharpe)  # float
reveal_type(sweep.points[0]["rank"])  # int | None
reveal_type(nextopen.report(sweep))  # Path
reveal_type(paper.start("live", "folder", Mine(), cash=5000))  # datetime.date
reveal_type(statistics.sharpe(results.returns["Mine"].to_numpy(float), 252))  # float
reveal_type(nextopen.fit("folder", "gp"))  # Fit
nextopen.no_such_thing  # has no attribute
results.no_such_view  # has no attribute
nextopen.replay("folder", "equal", cost=5)  # Unexpected keyword argument "cost"
nextopen.replay("folder", "equal", size_at="noon")  # "size_at"
nextopen.replay(5, "equal")  # Argument 1
nextopen.sweep("folder", 5)  # Argument 2
paper.start("live", "folder", "equal", cash="much")  # "cash"
Mine(top="many")  # "top"
"""


def test_mypy_knows_the_type_of_everything_in_a_users_program(tmp_path):
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # Run from the repository, mypy can use the cache that checking the source has left there.
    root = Path(__file__).parents[2]
    output = subprocess.run([sys.executable, "-m", "mypy", program], cwd=root, capture_output=True, text=True).stdout
    said = {}
    for number, message in re.findall(r"program\.py:(\d+): (.*)", output):
        said[int(number)] = said.get(int(number), "") + message.replace("builtins.", "")
    expected = {number: line.split("  # ")[1] for number, line in enumerate(PROGRAM.split("\n"), 1) if "  # " in line}
    assert said.keys() == expected.keys(), output
    assert [said[number] for number, text in expected.items() if text not in said[number]] == []


def test_no_signature_of_the_simulators_own_functions_has_any():
    names = ["replay", "Replay", "sweep", "report", "decompose", "check_data", "load_market", "load", "load_sweep"]
    functions = [getattr(nextopen, name) for name in names] + [nextopen.fit, nextopen.paper.start]
    functions += [method for cls in (nextopen.Results, nextopen.Sweep) for method in vars(cls).values()]
    signatures = [str(inspect.signature(function)) for function in functions if callable(function)]
    assert [signature for signature in signatures if "Any" in signature] == []


def test_the_statistics_are_a_module_of_their_own():
    from nextopen.statistics import sharpe

    assert sharpe is nextopen.statistics.sharpe
