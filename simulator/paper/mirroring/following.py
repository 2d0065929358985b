"""One visit to a real broker: read back what became of earlier orders, then store and send the new ones.

A kill at any point is harmless. Orders are stored before any is sent, each under an id that the broker takes only once,
and one whose fate is unknown is looked up before it is sent again.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Collection
from dataclasses import replace

from nextopen.arguments import Progress
from nextopen.brokers.mirrors.alpaca import AlpacaMirror
from nextopen.brokers.mirrors.base import Mirror, OrderRejected, RealAccount, RealOrder
from nextopen.paper.clock import Clock
from nextopen.paper.mirroring.planning import SimulatedAccount, plan, respelled
from nextopen.paper.mirroring.reports import MirrorReport
from nextopen.paper.mirroring.simulated import doubt_about, read_simulated, store_holdings
from nextopen.paper.places import Places
from nextopen.paper.preview import next_open
from nextopen.storage.accounts import read_accounts
from nextopen.storage.database import Database
from nextopen.storage.locks import mirror_lock
from nextopen.storage.mirrors import MirrorFill, MirrorOrder, MirrorRecord, OrderStatus, StoredMirror
from nextopen.storage.reader import reading
from nextopen.support.blame import describe
from nextopen.support.errors import NextopenError, StorageError
from nextopen.support.references import resolve

BUILT_IN: dict[str, type[Mirror]] = {"alpaca": AlpacaMirror}
ID_PREFIX = "nextopen-"


def follow(
    database: Database, name: str, clock: Clock, accepted: Collection[str] = (), progress: Progress | None = None
) -> MirrorReport:
    """Visit the broker of an account's mirror. A failure is in the report, and on record, and is not raised."""
    [record] = read_accounts(database.driver, name)
    stored, report = StoredMirror(database.driver, record.run.id), MirrorReport(name)
    with mirror_lock(database, record.run.id, name):
        try:
            _Visit(database, report, clock, progress).make(accepted)
        except StorageError:
            raise
        except Exception as error:
            report.problem = describe(error)
        with database.transaction():
            stored.update(problem=report.problem or None)
    report.orders = stored.orders_of(record.last_day)
    return report


def id_prefix(mirror: MirrorRecord) -> str:
    return f"{ID_PREFIX}{mirror.token}-"


def last_rival_order(real: RealAccount, mirror: MirrorRecord) -> str | None:
    """The id of the newest order from any mirror, unless it is our own. This finds a mirror in another database."""
    newest = next((order.id for order in real.orders if order.id.startswith(ID_PREFIX)), None)
    return None if newest is None or newest.startswith(id_prefix(mirror)) else newest


def check_ownership(real: RealAccount, mirror: MirrorRecord, ours: Collection[str], name: str) -> None:
    """Refuse an account that is not the mirror's alone. `ours` has the symbols that it may hold."""
    command = f"nextopen paper mirror {shlex.quote(name)} {shlex.quote(mirror.broker)}"
    if real.id != mirror.account:
        raise NextopenError(f"the keys are those of another account than before. To move there, run `{command}`")
    if last_rival_order(real, mirror) not in (None, mirror.displaced):
        advice = f"Stop that one, and then run `{command} --take-over`"
        raise NextopenError(f"another paper account is mirrored on this account. {advice}")
    pending = {order.symbol for order in real.orders if order.is_open and not order.id.startswith(id_prefix(mirror))}
    if not mirror.take_over and (others := sorted({*real.positions, *pending}.difference(ours))):
        shown = ", ".join(others[:5]) + (f" and {len(others) - 5} more" if len(others) > 5 else "")
        advice = f"Close them, or let the mirror trade them away with `{command} --take-over`"
        raise NextopenError(f"the account has positions or orders that are not the mirror's ({shown}). {advice}")


def symbols_behind(stored: StoredMirror, mirror: MirrorRecord) -> set[str] | None:
    """Those whose last order fell short, or that were traded without the mirror. None stands for all."""
    decided, session = stored.last_plan()
    if session < mirror.since:
        return None
    orders = stored.orders_of(decided)
    short = {order.symbol for order in orders if order.status != "filled" or order.quantity != order.wanted}
    return short | stored.traded_after(session)


class _Visit:
    """One exchange with the broker of one mirror, made while that mirror's lock is held."""

    def __init__(self, database: Database, report: MirrorReport, clock: Clock, progress: Progress | None) -> None:
        assert database.path is not None
        self.database, self.path, self.report, self.clock = database, database.path, report, clock
        self.progress = progress or (lambda done, total: None)

    def make(self, accepted: Collection[str]) -> None:
        with reading(self.path) as connection:  # Another process may be booking, so all this is read at one moment.
            [record] = read_accounts(connection, self.report.run)
            mirror, simulated = (
                StoredMirror(connection, record.run.id).read(),
                read_simulated(connection, record, self.path),
            )
            assert mirror is not None
            self.stored, self.opens = StoredMirror(self.database.driver, record.run.id), next_open(record).open
            is_owed = mirror.is_active and record.is_open and mirror.sent_through != simulated.decided
            doubt = doubt_about(connection, record, simulated, accepted) if is_owed and not self._is_late() else ""
        if mirror.reference:
            self.broker = resolve(json.loads(mirror.reference), Places.of(record, self.path).locate)()
        else:
            self.broker = BUILT_IN[mirror.broker]()
        real = respelled(self.broker.account(), simulated.closes)
        if real.id == mirror.account:
            real = self._read_back(real, simulated.decided if is_owed and not self._is_late() else None)
            # After the open, the real account has made trades that the simulated one has yet to make.
            if mirror.is_active and not (self._is_late() and self.stored.has_holdings(simulated.decided)):
                with self.database.transaction():
                    store_holdings(self.stored, simulated, real.equity, real.positions)
        if mirror.is_active and record.is_open:
            check_ownership(real, mirror, self.stored.symbols_seen(), record.run.run)
        if doubt:
            raise NextopenError(f"no orders are sent while the data is in doubt: {doubt}")
        if is_owed:
            self._send_decision(mirror, simulated, real)

    def _is_late(self) -> bool:
        return self.clock() >= self.opens

    def _read_back(self, real: RealAccount, sendable: str | None) -> RealAccount:
        """Returns the account with all of our unsettled orders in it, whether or not the broker had listed them.

        Orders that the broker never got stay `stored` if they are of the decision that is still `sendable`.
        """
        listed, unsettled = {order.id: order for order in real.orders}, self.stored.unsettled_orders()
        for done, order in enumerate(unsettled, 1):
            if found := listed.get(order.id) or self.broker.look_up(order.id):
                self._record(order, found)
                listed[order.id] = replace(found, symbol=order.symbol)
            elif order.status == "open":
                self._set_status(order, "missed", "the broker no longer knows the order")
            elif order.decided != sendable:
                self._set_status(order, "not sent", "the open came first")
            self.progress(done, len(unsettled))
        return replace(real, orders=list(listed.values()))

    def _send_decision(self, mirror: MirrorRecord, simulated: SimulatedAccount, real: RealAccount) -> None:
        if not self._is_late() and self.stored.last_plan().decided < simulated.decided:
            if not real.equity > 0:
                raise NextopenError(f"the account's equity is {real.equity:,.2f}")
            behind = symbols_behind(self.stored, mirror)
            orders = plan(simulated, real, behind, self.broker.allows_fractions, id_prefix(mirror))
            with self.database.transaction():
                self.stored.add_plan(simulated.decided, simulated.session, orders)
        waiting = [order for order in self.stored.orders_of(simulated.decided) if order.status == "stored"]
        for done, order in enumerate(waiting, 1):
            if self._is_late():
                self._set_status(order, "not sent", "the open came first")
            else:
                self._send(order)
            self.progress(done, len(waiting))
        if self._is_late():
            self.report.note = f"the decision of {simulated.decided} is too late for the open of {simulated.session}"
        with self.database.transaction():
            self.stored.update(sent_through=simulated.decided)

    def _send(self, order: MirrorOrder) -> None:
        try:
            self._record(order, self.broker.send(order.id, order.symbol, order.quantity))
        except OrderRejected as reason:
            # What was refused may have been the second try at an order whose first try got through.
            if found := self.broker.look_up(order.id):
                self._record(order, found)
            else:
                self._set_status(order, "rejected", str(reason))
        self.report.sent += 1

    def _record(self, order: MirrorOrder, real: RealOrder) -> None:
        status: OrderStatus
        if real.is_open:
            status = "open"
        else:
            status = "filled" if abs(real.filled - order.quantity) < 1e-8 else "partial" if real.filled else "missed"
        if (order.status, status, real.filled) == ("open", "open", 0):
            return
        with self.database.transaction():
            self.stored.set_status(order.id, status, real.detail if status in ("partial", "missed") else order.detail)
            if real.filled and real.price:
                date = str(real.filled_on or order.date)
                self.stored.set_fill(MirrorFill(order.id, date, order.symbol, real.filled, real.price, real.fee))

    def _set_status(self, order: MirrorOrder, status: OrderStatus, detail: str) -> None:
        with self.database.transaction():
            self.stored.set_status(order.id, status, detail)
