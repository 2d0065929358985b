"""`paper mirror`: start mirroring an account at a real broker, try it out, or stop."""

from __future__ import annotations

import json
import secrets
import shlex
import sqlite3
from pathlib import Path

from nextopen.brokers.mirrors.base import Mirror, RealAccount
from nextopen.paper.clock import Clock, utc_now
from nextopen.paper.mirroring.following import (
    BUILT_IN,
    check_ownership,
    follow,
    id_prefix,
    last_rival_order,
    symbols_behind,
)
from nextopen.paper.mirroring.planning import SimulatedAccount, plan, respelled
from nextopen.paper.mirroring.reports import MirrorReport
from nextopen.paper.mirroring.simulated import doubt_about, read_simulated
from nextopen.paper.preview import next_open
from nextopen.storage.accounts import AccountRecord, read_accounts
from nextopen.storage.database import Database
from nextopen.storage.format import DEFAULT_PATH
from nextopen.storage.locks import mirror_lock
from nextopen.storage.mirrors import BY_HAND, MirrorRecord, StoredMirror
from nextopen.storage.reader import reading
from nextopen.support.blame import blamed_on
from nextopen.support.errors import NextopenError
from nextopen.support.references import reference_to
from nextopen.support.usercode import load_file, member


def mirror(
    name: str,
    broker: str | type[Mirror],
    *,
    take_over: bool = False,
    dry_run: bool = False,
    db: Path | str = DEFAULT_PATH,
    clock: Clock = utc_now,
) -> MirrorReport:
    """Follow a paper account at a real broker from now on, and send its last decision if the open is still to come.

    `broker` is `alpaca`, `file.py:Class` or a subclass of `Mirror`. With `take_over`, whatever else the real account
    holds is traded away. A dry run works the orders out, but sends and stores nothing.
    """
    kind = _mirror_class(broker)
    with reading(db) as connection:
        [record] = read_accounts(connection, name)
        if not record.is_open:
            raise NextopenError(f"{name} is {record.run.status}, so there is nothing to mirror")
        simulated = read_simulated(connection, record, db)
        with blamed_on(kind.__name__, NextopenError):
            client = kind()
            real = respelled(client.account(), simulated.closes)
        if dry_run:
            admitted = _admit(connection, record, simulated, kind, real, take_over)
            return _dry_run(connection, record, simulated, client, real, admitted, clock)
    with Database(db, create=False) as database:
        with mirror_lock(database, record.run.id, name), database.transaction():
            admitted = _admit(database.driver, record, simulated, kind, real, take_over)
            StoredMirror(database.driver, record.run.id).write(admitted)
        return follow(database, name, clock)


def _dry_run(
    connection: sqlite3.Connection,
    record: AccountRecord,
    simulated: SimulatedAccount,
    client: Mirror,
    real: RealAccount,
    admitted: MirrorRecord,
    clock: Clock,
) -> MirrorReport:
    name, stored = record.run.run, StoredMirror(connection, record.run.id)
    if stored.last_plan().decided == simulated.decided:
        return MirrorReport(name, stored.orders_of(simulated.decided), note="these orders were stored earlier")
    with blamed_on(type(client).__name__, NextopenError):
        orders = plan(simulated, real, symbols_behind(stored, admitted), client.allows_fractions, id_prefix(admitted))
    if clock() >= next_open(record).open:
        obstacle = f"the open of {simulated.session} has passed"
    else:
        obstacle = doubt_about(connection, record, simulated, ())
    note = f"this is a dry run, and none would be sent, as {obstacle}" if obstacle else "this is a dry run"
    return MirrorReport(name, orders, note=note)


def _mirror_class(broker: str | type[Mirror]) -> type[Mirror]:
    found: object = broker
    if isinstance(broker, str):
        file, _, name = broker.rpartition(":")
        found = member(load_file(Path(file), NextopenError), name) if file else BUILT_IN.get(name)
    if not (isinstance(found, type) and issubclass(found, Mirror)):
        raise NextopenError(
            f"{broker} is no broker: name {', '.join(BUILT_IN)}, or a subclass of Mirror as file.py:Class"
        )
    return found


def _admit(
    connection: sqlite3.Connection,
    record: AccountRecord,
    simulated: SimulatedAccount,
    kind: type[Mirror],
    real: RealAccount,
    take_over: bool,
) -> MirrorRecord:
    """The record of a mirror on this real account, if it may have the account."""
    stored = StoredMirror(connection, record.run.id)
    if rival := stored.rival_on(real.id):
        advice = f"Use another, or end that with `nextopen paper mirror {shlex.quote(rival)} --stop`"
        raise NextopenError(f"{rival} is already mirrored on this account. {advice}")
    earlier, ours = stored.read(), stored.symbols_seen()
    if earlier is None or earlier.account != real.id:
        earlier, ours = MirrorRecord("", simulated.session, account=real.id, token=secrets.token_hex(4)), set()
    elif not earlier.is_active:
        earlier = earlier._replace(since=simulated.session, until=None)
    name, reference = _name_and_reference(kind)
    admitted = earlier._replace(
        broker=name,
        reference=reference,
        take_over=take_over or earlier.take_over,
        displaced=last_rival_order(real, earlier) if take_over else earlier.displaced,
    )
    check_ownership(real, admitted, ours, record.run.run)
    return admitted


def _name_and_reference(kind: type[Mirror]) -> tuple[str, str | None]:
    for name, built_in in BUILT_IN.items():
        if kind is built_in:
            return name, None
    reference = reference_to(kind)
    name = f"{Path(reference['file']).name}:{kind.__name__}" if "file" in reference else kind.__name__
    return name, json.dumps(reference)


def stop_mirror(name: str, db: Path | str = DEFAULT_PATH) -> None:
    """Send no more orders. Those that the broker has stand, and are still read back. Nothing is sold."""
    with Database(db, create=False) as database:
        [record] = read_accounts(database.driver, name)
        stored = StoredMirror(database.driver, record.run.id)
        with mirror_lock(database, record.run.id, name), database.transaction():
            if not (found := stored.read()) or found.broker == BY_HAND:
                raise NextopenError(f"{name} is not mirrored at a broker")
            stored.update(until=found.until or record.last_day, problem=None)
