"""Wide rather than deep: each agent, rule, setting, command and cookbook query, on a small and a large market."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import nextopen
from benchmarks.measure import NEXTOPEN, Figure, best_of, timed_process
from benchmarks.signals import WithArrays
from benchmarks.workload import SCRIPTS

TAMED = "long_only=true,speed=0.02"
AGENTS = (
    "hold", "market", "dwp:p=-0.5", "entropy", "min-variance", f"ucb1:{TAMED}", f"pw-ucb1:{TAMED}", f"max-psr:{TAMED}",
    f"thompson:agents=equal+market+(ucb1:{TAMED})", "dwp-grid", "dwp-bayes",
    "market:long_only=true", "market:max_weight=0.04", "market:max_gross=0.5", "market:speed=0.1", "market:band=0.001",
    "market:rebalance=monthly", "market:stop_loss=0.1,trailing_stop=0.2", "market:target_volatility=0.1",
    "market:speed=auto", "eg", "pamr", "olmar", "universal",
)  # fmt: skip
SETTINGS = (
    {"whole_shares": True}, {"size_at": "close"}, {"min_trade": 20}, {"slippage_bps": 5}, {"volume_cap": 0.001},
    {"borrow_fee": 0.01, "cash_rate": 0.02, "debt_rate": 0.05}, {"targets": True}, {"keep": "equity"},
    {"fee_per_share": 0.005, "min_fee": 1, "impact": 1}, {"deposits": "-500/weekly"},
)  # fmt: skip


class Momentum(nextopen.Agent):
    """With a frame each day, which is the slow way."""

    def on_close(self, day: nextopen.Day) -> dict[str, float]:
        growth = (1 + day.returns(126)).prod(skipna=False).dropna()
        return dict.fromkeys(growth.nlargest(20).index, 1 / 20)


class EqualByDict(nextopen.Agent):
    def on_close(self, day: nextopen.Day) -> dict[str, float]:
        day.returns(126)
        return dict.fromkeys(day.symbols, 1 / len(day.symbols))


def in_python(size: str, data: Path) -> Iterator[Figure]:
    market = nextopen.load_market(data)

    def timed(agent: object, **settings: object) -> float:
        return best_of(2, lambda: nextopen.replay(market, agent, **settings))

    yield Figure(f"{size}: load_market", best_of(2, lambda: nextopen.load_market(data)))
    equal = timed("equal")
    for agent in (*AGENTS, EqualByDict(), Momentum(), WithArrays()):
        yield Figure(f"{size}: {agent}", timed(agent), equal, "equal")
    for settings in SETTINGS:
        yield Figure(f"{size}: equal with {', '.join(settings)}", timed("equal", **settings), equal, "equal")
    yield Figure(f"{size}: equal, stepped", best_of(2, lambda: list(nextopen.Replay(market, "equal"))), equal, "equal")
    results = nextopen.replay(market, "equal")
    for frame in ("summary", "fills", "pnl", "trades", "holdings", "daily_pnl"):
        yield Figure(f"{size}: results.{frame}", best_of(1, lambda frame=frame: getattr(results, frame)))


def by_command(size: str, data: Path, folder: Path) -> Iterator[Figure]:
    def command(line: str) -> Figure:
        return Figure(
            f"{size}: {line}", timed_process([*NEXTOPEN, *line.replace("DATA", str(data)).split()], folder).seconds
        )

    folder.mkdir()
    yield command("replay DATA --agent equal --agent dwp:p=-0.5")
    yield command(f"replay DATA --agent ucb1:{TAMED} --name bandit")  # The cookbook asks about these runs.
    db = folder / "nextopen.db"
    cookbook = (SCRIPTS.parent / "docs" / "cookbook.md").read_text("utf-8")
    for title, query in re.findall(r"^## (.+)\n(?s:.*?)```sql\n((?s:.*?))```", cookbook, re.M):
        yield Figure(f"{size}: cookbook, {title}", best_of(1, lambda query=query: nextopen.sql(query, db=db)))
    forms: dict[str, Callable[[], object]] = {
        "load().summary": lambda: nextopen.load(db=db).summary,
        "load('equal').fills": lambda: nextopen.load("equal", db).fills,
        "check_data": lambda: nextopen.check_data(data),
        "report": lambda: nextopen.report(db=db, out=folder / "python.html"),
    }
    for name, work in forms.items():
        yield Figure(f"{size}: {name}", best_of(1, work))
    for line in (
        "runs", "runs show equal", "runs diff equal bandit", "runs rerun equal", "attribution equal --by side",
        "attribution equal --by sector", "attribution equal --by sector --start 2001-01-02", "report",
        "data check DATA", "data import DATA --out copy",
        "fit DATA --agent dwp-grid --out fit.json", "decompose DATA --agent dwp:p=0.5",
        "sweep DATA --agent dwp --grid p=-1,0,1 --set keep=equity",
        "paper start live DATA --agent equal --start 2002-01-02",
        "paper run --until 2002-12-31", "paper deposit live 500", "paper run --until 2003-01-02", "report live",
        "paper status", "paper orders", "paper stop live", "runs delete equal",
    ):  # fmt: skip
        yield command(line)


def run(folder: Path) -> Iterator[Figure]:
    for size, assets, days in (("30 x 800", 30, 800), ("700 x 4,000", 700, 4000)):
        data = nextopen.write_dataset(nextopen.synthetic(assets, days, seed=11), folder / f"data{assets}")
        yield from in_python(size, data)
        yield from by_command(size, data, folder / f"work{assets}")
