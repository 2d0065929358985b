"""From what a user passes to what a run needs: a market, a span of days, named agents and a row of `runs`."""

from __future__ import annotations

import datetime
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import numpy as np

from nextopen import __version__
from nextopen.agents.base import Agent, parameters_of, spec_of, text_of
from nextopen.agents.config.specs import build_agent
from nextopen.arguments import AgentsLike, DataLike, DateLike, ReadOptions, SettingsKeywords
from nextopen.engine.agent_run import AgentRun
from nextopen.feeds.quality import caveats
from nextopen.market.dataset import Dataset
from nextopen.market.market import Market
from nextopen.provenance import data_source
from nextopen.settings import Settings
from nextopen.storage.provenance import EMBEDDED, Provenance
from nextopen.storage.runs import Mode, RunRecord, Standing
from nextopen.support.blame import is_users
from nextopen.support.errors import NextopenError

MAX_AGENTS = 1000

_caveats: WeakKeyDictionary[Market, dict[tuple, str]] = WeakKeyDictionary()  # Most runs on a market have the same.
_sources: WeakKeyDictionary[Market, str | None] = WeakKeyDictionary()  # What `data_source` gave for each market.


def load_market(
    data: DataLike = EMBEDDED, read: ReadOptions | None = None, **settings: Unpack[SettingsKeywords]
) -> Market:
    """Read and check data once, for many replays. `read` holds the options of `data import`.

    Settings that decide how data is read, such as `universe`, stay with the market. A replay may still override them.
    """
    return market_for(data, settings_for(data, settings), read)


def settings_for(data: DataLike, given: Mapping[str, object]) -> Settings:
    """The settings that were given, on top of those that a loaded market was loaded with."""
    rules = vars(data.rules) if isinstance(data, Market) else {}
    inherited = {name: value for name, value in rules.items() if value != Settings.model_fields[name].default}
    return Settings.of(**inherited | dict(given))


def market_for(data: DataLike | None, settings: Settings, read: ReadOptions | None = None) -> Market:
    if isinstance(data, Market) and data.rules == settings.market_rules:
        return data
    market = Market(data.dataset if isinstance(data, Market) else dataset_for(data, read), settings.market_rules)
    _sources[market] = source_of(data) if isinstance(data, Market) else data_source(data, read)
    return market


def source_of(market: Market) -> str | None:
    """The files that a market was read from, as `data_source` gives them."""
    return _sources.get(market)


def dataset_for(data: DataLike | None, read: ReadOptions | None = None) -> Dataset:
    data = data.dataset if isinstance(data, Market) else data
    if isinstance(data, Dataset) and not read:
        return data
    if data is None or (isinstance(data, str) and data == EMBEDDED and not Path(data).exists()):
        from nextopen.market.synthetic import synthetic

        return synthetic(assets=60, days=1560)
    from nextopen.feeds import read_dataset
    from nextopen.feeds.options import Options

    options: dict[str, Any] = dict(read or {})
    Options.of(options)  # This refuses `hindsight`, which is ours to set, like any other unknown option.
    return read_dataset(data, **options)


def parse_date(value: str | datetime.date | np.datetime64, what: str) -> np.datetime64:
    try:
        return np.datetime64(datetime.datetime.fromisoformat(str(value).strip()).date())
    except ValueError:
        raise NextopenError(f"{what} must be a date such as 2005-01-03, not {value!r}") from None


def span(market: Market, start: DateLike, end: DateLike) -> range:
    """The days from `start` to `end`, both inclusive."""
    dates = market.dates
    first = 0 if start is None else int(np.searchsorted(dates, parse_date(start, "start")))
    stop = len(dates) if end is None else int(np.searchsorted(dates, parse_date(end, "end"), "right"))
    if first >= stop:
        asked = f"from {start or 'its start'} to {end or 'its end'}"
        raise NextopenError(f"the data has no trading day {asked}: it runs from {dates[0]} to {dates[-1]}")
    return range(first, stop)


def most_fills(market: Market, days: range) -> float:
    """About how many fills a run makes if it trades every asset on every day."""
    return float(len(days) * market.daily.bounds[-1] / len(market))


def named_agents(agents: AgentsLike, name: str | None) -> list[tuple[str, Agent]]:
    """One agent, several, or a mapping of names to agents. `name` is the run's, or a prefix if there are several."""
    if isinstance(agents, str | Path | Agent) or callable(agents):
        agents = [agents]
    if isinstance(agents, Mapping):
        named = [(str(key), build_agent(agent)) for key, agent in agents.items()]
    else:
        named = [(spec_of(agent), agent) for agent in map(build_agent, agents)]
    if not 0 < len(named) <= MAX_AGENTS:
        raise NextopenError(f"a replay takes from 1 to {MAX_AGENTS} agents, not {len(named)}")
    if name is None:
        return named
    return [(name if len(named) == 1 else f"{name}/{own}", agent) for own, agent in named]


def new_run(
    name: str, mode: Mode, run: AgentRun, market: Market, first: int, provenance: Provenance | None
) -> RunRecord:
    """The row of `runs` before the first day."""
    if not name.strip() or not name.isprintable():
        raise NextopenError(f"a run's name must be printable text, not {name!r}")
    return RunRecord(
        run=name,
        agent=run.spec,
        mode=mode,
        first_day=str(market.dates[first]),
        parameters=parameters_as_json(run.agent),
        settings=run.settings.model_dump_json(),
        seed=run.settings.seed,
        broker=_name_of(type(run.broker)),
        dataset=market.about.name,
        fingerprint=market.fingerprint,
        dataset_key=market.data_fingerprint,
        provenance=provenance,
        has_prices=run.settings.keep == "all",
        version=__version__,
        created_at=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **vars(standing(run, market, first)),
    )


def standing(run: AgentRun, market: Market, first: int) -> Standing:
    """The columns of `runs` that change as it goes."""
    labels = {label for member in run.family for label in member.labels}
    if market.about.synthetic:
        labels.add("synthetic")
    if run.conditions and run.conditions.early:
        labels.add("early-deposits")
    began_without_opens = market.daily.opens_from > min(first + 1, len(market) - 1)
    if began_without_opens and market.rules.closes_only_fill == "previous-close":
        labels.add("closes-only")
    return Standing(
        status=run.status,
        message=run.message or None,
        trading_from=run.trading_from or None,
        last_day=str(market.dates[run.journal.day]) if run.journal.day >= 0 else None,
        labels=", ".join(sorted(labels)),
    )


def caveats_of(run: AgentRun, market: Market, first: int) -> str:
    """For `runs`: what `data check` would find that bears on this run."""
    used = frozenset(name for member in run.family for name in member.characteristics_used)
    known = _caveats.setdefault(market, {})
    if (key := (first, run.journal.day, used)) not in known:
        known[key] = json.dumps([finding.phrase for finding in caveats(market, first, run.journal.day, set(used))])
    return known[key]


def parameters_as_json(agent: Agent) -> str:
    parameters = vars(agent).get("_spelled", {}) | parameters_of(agent)
    return json.dumps({key: _plain(value) for key, value in parameters.items()})


def _name_of(broker: type) -> str:
    module = sys.modules.get(broker.__module__)
    file = Path(getattr(module, "__file__", None) or "")
    return f"{file.name}:{broker.__qualname__}" if is_users(file) else broker.__qualname__


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_plain = value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
    return value if is_plain else text_of(value)
