"""`sweep`: from a user's grid to a stored, ranked sweep."""

from __future__ import annotations

import hashlib
import platform
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

from nextopen import __version__
from nextopen.agents.base import spec_of
from nextopen.analysis.ranking import check_prior_trials
from nextopen.arguments import AgentsLike, DataLike, DateLike, ReadOptions, SettingsKeywords
from nextopen.inputs import market_for, most_fills, settings_for, span
from nextopen.market.market import Market
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.locks import sweep_lock
from nextopen.storage.points import DEFINITION_FORMAT
from nextopen.storage.sweeps import SweepWriter
from nextopen.support.errors import NextopenError
from nextopen.sweeps.axes import Axis, date_axis
from nextopen.sweeps.code import AgentCode, FileWatch
from nextopen.sweeps.coordinator import Coordinator
from nextopen.sweeps.grid import Grid
from nextopen.sweeps.local import ThisProcess, WorkerProcesses, can_fork
from nextopen.sweeps.result import Sweep, load_sweep
from nextopen.sweeps.tasks import MarketCache, Pool

MAX_JOBS = 1024
SECONDS_A_PROGRESS_LINE = 10.0
MANY_FILLS = 50_000_000  # About 2 GB.
_PARTS = {  # The parts of a sweep's definition, and what messages call them.
    "data": "data",
    "days": "dates",
    "agents": "agents",
    "axes": "grid",
    "settings": "settings",
    "code": "agent code",
    "nextopen": "version of Nextopen",
}


def sweep(
    data: DataLike,
    agents: AgentsLike,
    grid: Mapping[str, object] | None = None,
    *,
    seeds: int | Iterable[int] | None = None,
    windows: Iterable[str | Sequence[DateLike]] | None = None,
    start: DateLike = None,
    end: DateLike = None,
    name: str | None = None,
    db: Path | str | None = None,
    read: ReadOptions | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    prior_trials: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    say: Callable[[str], None] = lambda text: print(text, file=sys.stderr, flush=True),
    **settings: Unpack[SettingsKeywords],
) -> Sweep:
    """Run every combination in a grid, rank the runs, and correct the winner for the search.

    `data`, `agents`, `start`, `end`, `read` and other keywords are as for `replay`. `grid` maps parameters and
    settings to their values. `seeds` is a count or a list, and `windows` holds pairs of dates. Points run in `jobs`
    processes (one for each core by default; 1 is this process), or on the Dask cluster at `scheduler`. Calling it again
    with the same `db` resumes; without one, the runs last as long as the result. `prior_trials` counts what was tried
    before. `progress` hears of the points done and the points in all, and `say` of anything else worth knowing.
    """
    _check_options(name, jobs, scheduler)
    check_prior_trials(prior_trials)
    if windows is not None and (start or end):
        raise NextopenError("give either windows, or a start and an end")
    terms, axes = settings_for(data, settings), _axes(grid or {}, seeds)
    market = market_for(data, terms, read)
    market.benchmark(terms.benchmark)  # A bad benchmark is refused here, before anything is written.
    days = span(market, start, end)
    points = Grid(agents, axes, days if windows is None else date_axis(market, windows), terms, set(settings))
    code = AgentCode([agent for swept in points.agents for agent in swept.variants])
    if code.not_portable and (scheduler or (jobs not in (None, 1) and not can_fork())):
        raise code.not_portable
    if code.not_portable and db is not None:
        say(f"This sweep cannot be resumed if it is stopped, as {code.not_portable}.")
    fills = points.size * most_fills(market, days) if terms.keep == "all" else 0
    if fills > MANY_FILLS:
        say("Storing every fill of this sweep may take gigabytes. The setting keep=equity is much smaller and faster.")

    scratch = TemporaryDirectory(prefix="nextopen-") if db is None else None
    path = Path(scratch.name, DEFAULT_PATH) if scratch else Path(db or "")
    kinds = list(dict.fromkeys(swept.template._name for swept in points.agents))
    name = name or "+".join(kinds[:3])
    definition = _definition(points, market, days, code)
    notes = {} if prior_trials is None else {"prior_trials": prior_trials}
    with Database(path, most_fills=fills) as database:
        stored = SweepWriter(database, name, definition, notes)
        with sweep_lock(database, stored.name, stored.fingerprint):
            missing = stored.missing(points.size)
            if stored.namesake:
                changes = _changes(stored.namesake, definition)
                say(f"Starting {stored.name}: the last sweep called {name} differs in its {changes}.")
            elif len(missing) < points.size:
                say(f"Resuming {stored.name}: {points.size - len(missing):,} of {points.size:,} points are stored.")
            if missing:
                markets = MarketCache(market)
                if scheduler:
                    pool, watch = _cluster(scheduler, market, code, f"{database.path} {stored.fingerprint}")
                else:
                    pool, watch = _local_pool(points, markets, code, jobs, len(missing))
                with pool:
                    Coordinator(points, markets, stored, pool, watch).run(missing, progress or _in_lines(say))
    result = load_sweep(stored.name, path)
    result.scratch = scratch
    if failed := sum(point["status"] == "failed" for point in result.points):
        say(f"{failed:,} of {points.size:,} points failed.")
    return result


def _in_lines(say: Callable[[str], None]) -> Callable[[int, int], None]:
    """Progress for a notebook or a log."""
    said_at = time.monotonic()

    def progress(done: int, total: int) -> None:
        nonlocal said_at
        if time.monotonic() - said_at >= SECONDS_A_PROGRESS_LINE:
            said_at = time.monotonic()
            say(f"{done:,} of {total:,} points")

    return progress


def _check_options(name: str | None, jobs: int | None, scheduler: str | None) -> None:
    if name is not None and not (name.strip() and name.isprintable()):
        raise NextopenError(f"a sweep's name must be printable text, not {name!r}")
    if jobs is not None and not (isinstance(jobs, int) and 1 <= jobs <= MAX_JOBS):
        raise NextopenError(f"jobs must be from 1 to {MAX_JOBS:,}, not {jobs!r}")
    if jobs is not None and scheduler:
        raise NextopenError("give either jobs or a scheduler: a cluster has its own number of workers")


def _axes(grid: Mapping[str, object], seeds: int | Iterable[int] | None) -> list[Axis]:
    if not isinstance(grid, Mapping):
        raise NextopenError(f"a grid maps names to values, as in {{'p': [0, 0.5]}}, and is not a {type(grid).__name__}")
    axes = [Axis.of(str(name).replace("-", "_"), values) for name, values in grid.items()]
    if seeds is not None:
        axes.append(Axis.of("settings.seed", range(seeds) if isinstance(seeds, int) else seeds))
    return axes


def _definition(grid: Grid, market: Market, days: range, code: AgentCode) -> dict[str, object]:
    """All that makes a sweep what it is. A stored one is resumed only if it has the same."""
    return {
        "format": DEFINITION_FORMAT,
        "data": market.fingerprint,
        "days": [str(market.dates[days[0]]), str(market.dates[days[-1]])],
        "agents": [spec_of(swept.template) for swept in grid.agents],
        "axes": grid.axes,
        "points": grid.size,
        "settings": grid.settings.model_dump(mode="json") | grid.tables,
        "code": code.digest,
        "nextopen": __version__,
    }


def _changes(earlier: Mapping[str, object], definition: Mapping[str, object]) -> str:
    return ", ".join(words for part, words in _PARTS.items() if earlier[part] != definition[part]) or "name"


def _cluster(scheduler: str, market: Market, code: AgentCode, identity: str) -> tuple[Pool, FileWatch]:
    """The cluster gets its own copy of every file, so none needs watching. `identity` is the sweep's on this host."""
    from nextopen.sweeps.cluster import Cluster

    token = hashlib.sha256(f"{platform.node()} {identity}".encode()).hexdigest()[:16]
    return Cluster(scheduler, market, code.files, token), FileWatch([])


def _local_pool(
    grid: Grid, markets: MarketCache, code: AgentCode, jobs: int | None, points_left: int
) -> tuple[Pool, FileWatch]:
    """Where the points run on this machine, and the files that they will read as they go."""
    forked = can_fork()
    data_files = [file for file in code.files if file.suffix != ".py"]  # Python files have been loaded already.
    if jobs == 1 or (code.not_portable and not forked):
        return ThisProcess(markets), FileWatch(data_files)
    if jobs is None:
        from joblib import cpu_count  # It knows a container's share of the cores.

        jobs = cpu_count()
    pool = WorkerProcesses(min(jobs, points_left), markets, grid, forked)
    return pool, FileWatch(data_files if forked else code.files)
