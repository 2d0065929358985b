"""What a paper account's mirror has ordered and got. These rows are facts, which no correction of the books touches."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nextopen.storage.runs import RunRows

BY_HAND = "by hand"  # What stands in place of a broker's name when the user imports the fills.

# An order is `stored` before it is sent, and `open` while the broker has it. The other states are final.
OrderStatus = Literal["stored", "open", "filled", "partial", "missed", "rejected", "not sent"]


class MirrorRecord(NamedTuple):
    """How one paper account is mirrored."""

    broker: str
    since: str  # The first session whose trades it should follow.
    until: str | None = None  # The last, if it has stopped or is kept by hand.
    reference: str | None = None  # JSON: where the class of a user's own broker is.
    account: str | None = None  # The broker's id of the account.
    token: str | None = None  # It is in the id of each order, which is how one mirror knows another's.
    take_over: bool = False
    displaced: str | None = None  # The last order of the mirror that it took the account over from.
    sent_through: str | None = None  # The last decision whose orders have all been dealt with.
    problem: str | None = None  # What went wrong in the last attempt.

    @property
    def is_active(self) -> bool:
        return self.until is None


class MirrorOrder(NamedTuple):
    """One order for a real broker. Quantities are negative for a sale."""

    id: str
    decided: str
    date: str  # The session that it is meant for.
    symbol: str
    weight: float
    held: float
    wanted: float  # What it would take to reach the weight.
    quantity: float  # The part of that which the broker's rules let us order now.
    close: float | None
    status: OrderStatus = "stored"
    detail: str | None = None


class Plan(NamedTuple):
    """A decision for which a mirror has worked out its orders."""

    decided: str
    session: str  # The date of the open that they are for.


class MirrorFill(NamedTuple):
    """Shares that changed hands at a real broker. The fills of one mirrored order make one row, under its id."""

    id: str
    date: str
    symbol: str
    quantity: float
    price: float
    fee: float


class Miss(NamedTuple):
    """A trade that a mirror should have made, and did not make in full."""

    date: str
    symbol: str
    wanted: float
    filled: float
    reason: str

    def __str__(self) -> str:
        return f"{self.date} {self.symbol}: {self.filled:.6g} of {self.wanted:.6g} shares ({self.reason})"


class Gap(NamedTuple):
    """One symbol's real and simulated holdings. `gap` is the real weight less the simulated one."""

    date: str
    symbol: str
    quantity: float
    simulated_quantity: float
    gap: float | None


class StoredMirror(RunRows):
    """The mirror's rows of one paper account. Write inside a transaction."""

    def read(self) -> MirrorRecord | None:
        row = self._ask(f"SELECT {', '.join(MirrorRecord._fields)} FROM mirror_rows WHERE run_id = :id").fetchone()
        return row and MirrorRecord(*row)

    def write(self, record: MirrorRecord) -> None:
        self._insert("mirror_rows", MirrorRecord._fields, [record], "REPLACE")

    def update(self, **columns: object) -> None:
        self._update("mirror_rows", columns)

    def is_worth_a_visit(self, is_open: bool) -> bool:
        """Whether `paper run` has anything to do for it. `is_open` says whether the paper account is."""
        if (record := self.read()) is None:
            return False
        is_followed = is_open and (record.is_active or record.broker == BY_HAND)
        return is_followed or bool(self.unsettled_orders())

    def rival_on(self, account: str) -> str | None:
        """The name of another open paper account whose mirror is on this real account."""
        query = """SELECT run FROM mirror_rows JOIN runs ON runs.id = run_id
                   WHERE account = :account AND until IS NULL AND run_id != :id AND status != 'stopped'"""
        return (self._ask(query, account=account).fetchone() or [None])[0]

    def add_plan(self, decided: str, date: str, orders: Iterable[MirrorOrder]) -> None:
        """A decision has one plan, which may have no orders."""
        self._insert("mirror_plan_rows", ("decided", "date"), [(decided, date)])
        self._insert("mirror_order_rows", MirrorOrder._fields, orders)

    def last_plan(self) -> Plan:
        """If there has been none, both dates are empty, and so come before any other."""
        query = "SELECT decided, date FROM mirror_plan_rows WHERE run_id = :id ORDER BY decided DESC LIMIT 1"
        return Plan(*self._ask(query).fetchone() or ("", ""))

    def orders_of(self, decided: str) -> list[MirrorOrder]:
        return self._orders("decided = :decided", decided=decided)

    def unsettled_orders(self) -> list[MirrorOrder]:
        return self._orders("status IN ('stored', 'open')")

    def _orders(self, condition: str, **values: Any) -> list[MirrorOrder]:
        select = f"SELECT {', '.join(MirrorOrder._fields)} FROM mirror_order_rows WHERE run_id = :id"
        return list(map(MirrorOrder._make, self._ask(f"{select} AND {condition} ORDER BY rowid", **values)))

    def set_status(self, order: str, status: OrderStatus, detail: str | None) -> None:
        query = "UPDATE mirror_order_rows SET status = :status, detail = :detail WHERE run_id = :id AND id = :order"
        self._ask(query, order=order, status=status, detail=detail)

    def set_fill(self, fill: MirrorFill) -> None:
        """An order's row grows while the order is being filled."""
        self._insert("mirror_fill_rows", MirrorFill._fields, [fill], "REPLACE")

    def add_fills(self, fills: Iterable[MirrorFill]) -> int:
        """Returns how many were new."""
        return self._insert("mirror_fill_rows", MirrorFill._fields, fills, "INSERT OR IGNORE")

    def fills(self) -> list[MirrorFill]:
        query = f"SELECT {', '.join(MirrorFill._fields)} FROM mirror_fill_rows WHERE run_id = :id ORDER BY date"
        return list(map(MirrorFill._make, self._ask(query)))

    def has_holdings(self, date: str) -> bool:
        return bool(
            self._ask("SELECT 1 FROM mirror_day_rows WHERE run_id = :id AND date = :date", date=date).fetchone()
        )

    def set_holdings(
        self, date: str, equity: float, rows: Iterable[tuple[str, str, float, float, float | None]]
    ) -> None:
        """Each row has the date, the symbol, the real and the simulated shares, and the close."""
        self._insert("mirror_day_rows", ("date", "equity"), [(date, equity)], "REPLACE")
        self._ask("DELETE FROM mirror_holding_rows WHERE run_id = :id AND date = :date", date=date)
        self._insert("mirror_holding_rows", ("date", "symbol", "quantity", "simulated", "close"), rows)

    def simulated_on(self, date: str) -> tuple[float, Mapping[str, float]]:
        """The simulated account's equity and shares on its last day."""
        own = "WHERE run = (SELECT run FROM runs WHERE id = :id) AND date = :date"
        [(equity,)] = self._ask(f"SELECT equity FROM equity {own}", date=date)
        return equity, dict(self._ask(f"SELECT symbol, quantity FROM positions {own}", date=date))

    def traded_after(self, date: str) -> set[str]:
        """The symbols that the simulated account has traded since a date."""
        query = "SELECT symbol FROM fills WHERE run = (SELECT run FROM runs WHERE id = :id) AND date > :date"
        return {symbol for (symbol,) in self._ask(query, date=date)}

    def accepted_suspects(self, date: str) -> set[str]:
        """The symbols whose suspect bars of a day were booked all the same."""
        query = """SELECT symbol FROM notices WHERE run = (SELECT run FROM runs WHERE id = :id)
                   AND date = :date AND kind = 'suspect bar'"""
        return {symbol for (symbol,) in self._ask(query, date=date)}

    def symbols_seen(self) -> set[str]:
        """Those that the mirror has ordered, or that it or the simulated account held when they were compared."""
        query = """SELECT symbol FROM mirror_order_rows WHERE run_id = :id
                   UNION SELECT symbol FROM mirror_holding_rows WHERE run_id = :id AND simulated != 0"""
        return {symbol for (symbol,) in self._ask(query)}


@dataclass(frozen=True)
class MirrorSummary:
    """How far reality differs from a paper account. Basis points are of the value traded, and positive is worse."""

    broker: str
    stopped_after: str | None
    problem: str | None
    queued: int  # The orders that the broker has yet to finish with.
    fills: int
    compared: int  # The fills that have a simulated one beside them. The next three figures are about these.
    price_bps: float | None
    fee_bps: float | None
    simulated_fee_bps: float | None
    missed: int
    partial: int
    latest_misses: list[Miss]
    gaps: list[Gap]  # On the last day compared, with the widest first.

    @property
    def gap(self) -> float | None:
        """The share of equity that would have to be traded for the holdings to match."""
        return sum(abs(row.gap or 0.0) for row in self.gaps) if self.gaps else None

    def lines(self) -> list[str]:
        stopped = f", stopped after {self.stopped_after}" if self.stopped_after else ""
        queued = f"; {self.queued:,} queued" if self.queued else ""
        counts = f"{self.fills:,} filled, {self.partial:,} of them in part; {self.missed:,} missed{queued}"
        lines = [f"Mirror ({self.broker}{stopped}): {counts}."]
        if self.price_bps is not None:
            prices = f"{abs(self.price_bps):.1f} bps {'better' if self.price_bps < 0 else 'worse'}"
            lines.append(
                f"Over {self.compared:,} fill{'s' * (self.compared != 1)}, real prices were {prices} than simulated "
                f"ones, and fees were {self.fee_bps:.1f} bps against {self.simulated_fee_bps:.1f}."
            )
        if self.gaps:
            widest = self.gaps[0]
            most = f", most in {widest.symbol} ({widest.gap:+.2%})" if abs(widest.gap or 0.0) >= 5e-5 else ""
            lines.append(f"On {widest.date}, holdings differed by {self.gap:.2%} of equity{most}.")
        return lines

    def __str__(self) -> str:
        return " ".join(self.lines())


def summarise_mirror(
    connection: sqlite3.Connection, run_id: int, run: str, most_misses: int = 200
) -> MirrorSummary | None:
    def ask(query: str) -> list[Any]:
        return connection.execute(query, {"run": run, "most": most_misses}).fetchall()

    stored = StoredMirror(connection, run_id)
    if not (record := stored.read()):
        return None
    [(fills,)] = ask("SELECT count(*) FROM mirror_fills WHERE run = :run")
    [prices] = ask(
        """SELECT count(*), sum(bps * abs(quantity) * simulated_price) / sum(abs(quantity) * simulated_price),
                  1e4 * sum(fee) / sum(abs(quantity) * price),
                  1e4 * sum(simulated_fee * abs(quantity / simulated_quantity)) / sum(abs(quantity) * simulated_price)
           FROM mirror_fills WHERE run = :run AND bps IS NOT NULL"""
    )
    [(missed, partial)] = ask("SELECT total(filled = 0), total(filled != 0) FROM mirror_misses WHERE run = :run")
    misses = ask(
        f"SELECT {', '.join(Miss._fields)} FROM mirror_misses WHERE run = :run ORDER BY date DESC, symbol LIMIT :most"
    )
    gaps = ask(
        f"""SELECT {", ".join(Gap._fields)} FROM mirror_holdings WHERE run = :run
            AND date = (SELECT max(date) FROM mirror_day_rows WHERE run_id = {run_id:d})
            ORDER BY abs(gap) DESC, symbol"""
    )
    compared, price_bps, fee_bps, simulated_fee_bps = prices
    return MirrorSummary(
        broker=record.broker,
        stopped_after=None if record.broker == BY_HAND else record.until,
        problem=record.problem,
        queued=len(stored.unsettled_orders()),
        fills=fills,
        compared=compared,
        price_bps=price_bps,
        fee_bps=fee_bps,
        simulated_fee_bps=simulated_fee_bps,
        missed=int(missed),
        partial=int(partial),
        latest_misses=list(map(Miss._make, misses)),
        gaps=list(map(Gap._make, gaps)),
    )
