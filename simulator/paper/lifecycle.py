"""Opening an account, pointing it at other data or another agent, and ending it."""

from __future__ import annotations

import datetime
import json
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from nextopen import __version__
from nextopen.agents.base import RULES, spec_of
from nextopen.agents.config.recipes import from_recipe, recipe_of
from nextopen.agents.config.specs import build_agent
from nextopen.arguments import AgentLike, DataLike, DateLike, ReadOptions, SettingsKeywords
from nextopen.brokers.base import Broker
from nextopen.brokers.simulated import SimulatedBroker
from nextopen.engine.agent_run import AgentRun
from nextopen.engine.conditions import DailyConditions, beyond_fixed_terms, check_broker
from nextopen.engine.journal import Journal
from nextopen.engine.loop import one_blas_thread
from nextopen.inputs import caveats_of, new_run, parameters_as_json, span
from nextopen.market.market import Market
from nextopen.paper.account import LiveAgent, checksums_of, settings_of
from nextopen.paper.clock import Clock, utc_now
from nextopen.paper.doubts import Doubts, Wait
from nextopen.paper.feed import Copy, MarketUpdate, read_copy
from nextopen.paper.places import DataSource, Places
from nextopen.paper.state import AccountState
from nextopen.provenance import provenance_of
from nextopen.settings import Settings
from nextopen.storage.accounts import AccountRecord, read_accounts, read_state
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.locks import paper_lock
from nextopen.storage.markets import StoredMarket
from nextopen.storage.mirrors import StoredMirror
from nextopen.storage.paper import StoredAccount, save_calendars
from nextopen.support.errors import NextopenError, StorageError
from nextopen.support.references import reference_to


def start(
    name: str,
    data: DataLike,
    agent: AgentLike,
    *,
    start: DateLike = None,
    db: Path | str = DEFAULT_PATH,
    read: ReadOptions | None = None,
    broker: type[Broker] = SimulatedBroker,
    clock: Clock = utc_now,
    **settings: Unpack[SettingsKeywords],
) -> datetime.date:
    """Open an account and take its first decision: on `start`, or the latest finished day. Returns that day."""
    terms = Settings.of(**settings | {"targets": True})
    if terms.keep != "all":
        raise NextopenError("a paper account keeps all its rows, so `keep` cannot be set")
    check_broker(broker, beyond_fixed_terms(terms))
    recipe, source = recipe_of(build_agent(agent)), DataSource.given(data, read)
    reference = None if broker is SimulatedBroker else json.dumps(reference_to(broker))
    copy = read_copy(source, clock())
    if not len(copy.dataset.bars.date):
        raise NextopenError(f"the account cannot start yet: {copy.unfinished[min(copy.unfinished)]}")
    update = MarketUpdate(None, copy, terms.market_rules)  # Bad data is refused before a database is made.
    with Database(db) as database, paper_lock(database), one_blas_thread():
        assert database.path is not None
        others = _accounts_on(database, source, terms)
        place = StoredMarket(database.driver, others[0].run.dataset_id) if others else None
        if place:
            update = MarketUpdate(place.read(), copy, terms.market_rules, [other.last_day for other in others])
        market = update.market
        market.benchmark(terms.benchmark)
        first = _first_day(market, Doubts(market, str(source), update.news), copy, start, clock())
        live = LiveAgent(from_recipe(recipe), terms, broker, market, str(market.dates[first]))
        live.run.follow(DailyConditions.of(terms, market, first))
        provenance = provenance_of(from_recipe(recipe), broker, source.to_json())
        run = replace(new_run(name, "paper", live.run, market, first, provenance), status="active")
        live.trade(first)
        day = live.prepare(first, caveats_of(live.run, market, 0), clock())
        with database.transaction() as connection:
            place = place or StoredMarket.create(database.driver, str(source))
            update.store(place)
            [(run_id, stored_name)] = database.add_runs(connection, [replace(run, dataset_id=place.id)])
            if stored_name != name:
                raise StorageError(f"there is already a run called {name!r}. Choose another name")
            stored, home = StoredAccount(database.driver, run_id), str(database.path.parent)
            record = AccountRecord(run, source.to_json(), recipe, reference, home, code="", version="", calendar="")
            stored.create(replace(record, revision_seen=place.last_revision()))  # The day fills the empty columns.
            day.store(database, connection, stored)
            save_calendars(database.driver)
    return market.calendar_dates[first]


def _accounts_on(database: Database, source: DataSource, settings: Settings) -> list[AccountRecord]:
    """The open accounts whose stored market a new one can share. `stale_days` decides which bars are one asset."""
    found = [
        record
        for record in read_accounts(database.driver)
        if record.is_open and record.run.dataset_id and DataSource.of(record, database.path or "") == source
        if settings_of(record).stale_days == settings.stale_days
    ]
    return [record for record in found if record.run.dataset_id == found[-1].run.dataset_id]


def _first_day(market: Market, doubts: Doubts, copy: Copy, start: DateLike, now: datetime.datetime) -> int:
    """The first trading day from `start` or, without one, the latest day whose bars are whole."""
    reason = ""
    try:
        days = reversed(range(len(market))) if start is None else span(market, start, None)[:1]
    except NextopenError:
        if not copy.unfinished:
            raise
        days, reason = range(0), copy.unfinished[min(copy.unfinished)]
    for day in days:
        try:
            doubts.check_day(day, now)
            return day
        except Wait as wait:
            reason = reason or str(wait)
    raise NextopenError(f"the account cannot start yet: {reason}")


def edit(
    name: str,
    *,
    data: DataLike | None = None,
    agent: AgentLike | None = None,
    read: ReadOptions | None = None,
    db: Path | str = DEFAULT_PATH,
) -> list[str]:
    """Point an account at other data, or at another agent. Returns what changed, which is also in `notices`.

    New data is merged into the history that the account has, and is read with `read` alone, not the old options. An
    agent of the same class and parameters keeps its state, and any other starts afresh with the account's holdings.
    """
    if data is None and agent is None and read is None:
        raise NextopenError("name the new data, the new agent or both")
    with Database(db, create=False) as database, paper_lock(database):
        [record] = read_accounts(database.driver, name)
        if not record.follows_feed:
            raise NextopenError(f"{name} has been stopped")
        places, was = Places.of(record, db), DataSource.of(record, db)
        if data is None:
            source = was if read is None else DataSource.given(was.paths, read)
        else:
            source = DataSource.given(data, read)
        if source != was:
            read_copy(source, utc_now())  # Data that cannot be read is refused now.
        built = from_recipe(record.recipe, places.locate) if agent is None else build_agent(agent)
        recipe, stored, said = recipe_of(built), StoredAccount(database.driver, record.run.id), []
        with database.transaction() as connection:
            stored.update(source=source.to_json(), recipe=recipe)
            _settle_in(database, record, places)
            if source != was:
                _move_to_own_market(database, record, source)
                database.update_run(connection, stored.id, dataset=str(source))
                said.append(f"its data was {was.with_options()}, and is now {source.with_options()}")
            if agent is not None:
                run = AgentRun(from_recipe(recipe), settings_of(record), Journal())
                keeps_state, checksums = _take_on(run, record, stored), checksums_of(built)
                database.update_run(connection, stored.id, agent=run.spec, parameters=parameters_as_json(run.agent))
                stored.update(code=json.dumps(checksums), version=__version__)
                files = f" ({', '.join(checksums)})" if checksums else ""
                outcome = "keeps its state" if keeps_state else "starts afresh, with the present holdings"
                said.append(f"its agent was {record.run.agent}, and is now {spec_of(built)}{files}, which {outcome}")
            for detail in said:
                stored.add_notice(record.last_day, "edited", detail)
    return said


def _settle_in(database: Database, record: AccountRecord, places: Places) -> None:
    """Make the database's present folder the account's home. Every path stored for the old one has to move too."""
    stored, mirror = StoredAccount(database.driver, record.run.id), StoredMirror(database.driver, record.run.id)
    stored.update(home=str(places.now), broker_reference=places.relocated(record.broker_reference))
    if mirrored := mirror.read():
        mirror.update(reference=places.relocated(mirrored.reference))


def _move_to_own_market(database: Database, record: AccountRecord, source: DataSource) -> None:
    """The accounts that shared its market stay on the old feed."""
    place = StoredMarket(database.driver, record.run.dataset_id)
    sharing = [other for other in read_accounts(database.driver) if other.run.dataset_id == place.id]
    if place.id and len(sharing) > 1:
        stored = StoredAccount(database.driver, record.run.id)
        stored.move_to(place.fork(str(source), record.revision_seen).id)


def _take_on(run: AgentRun, record: AccountRecord, stored: StoredAccount) -> bool:
    """Make the saved state fit a new agent. Returns whether that agent goes on from the old one's state."""

    def defining(spec: str, parameters: str) -> tuple[str, dict[str, object]]:
        return spec.partition(":")[0], {key: value for key, value in json.loads(parameters).items() if key not in RULES}

    state = AccountState.decode(read_state(stored.driver, stored.id))
    is_same = defining(run.spec, parameters_as_json(run.agent)) == defining(record.run.agent, record.run.parameters)
    if is_same and list(state.run.children) == list(run.children):
        state.run.spec = run.spec
    else:
        state.run.agent, state.run.children = b"", {}
        stored.drop_shadows_checkpoints()
    stored.update(state=state.encode())
    return bool(state.run.agent)


def stop(name: str, db: Path | str = DEFAULT_PATH) -> datetime.date:
    """End an account. Its rows stay, with its holdings as of the last day booked, which is returned."""
    with Database(db, create=False) as database, database.transaction() as connection:
        [record] = read_accounts(database.driver, name)
        StoredAccount(database.driver, record.run.id).update(watched=False)
        if record.run.status != "insolvent":
            database.update_run(connection, record.run.id, status="stopped")
    return datetime.date.fromisoformat(record.last_day)
