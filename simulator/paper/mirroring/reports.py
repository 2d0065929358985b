"""What a mirror tells its user."""

from __future__ import annotations

from dataclasses import dataclass, field

from nextopen.storage.mirrors import MirrorOrder


@dataclass
class MirrorReport:
    """What one visit to a real broker did, or in a dry run would do."""

    run: str
    orders: list[MirrorOrder] = field(default_factory=list)  # Those of the last decision.
    sent: int = 0  # How many the broker was given in this visit.
    note: str = ""  # Why nothing was sent, if that is no failure.
    problem: str = ""

    def __str__(self) -> str:
        rejected = sum(order.status == "rejected" for order in self.orders)
        sent = f"sent {self.sent} order{'s' * (self.sent != 1)}" + f", of which {rejected} rejected" * bool(rejected)
        parts = sent * bool(self.sent), self.note, f"failed: {self.problem}" * bool(self.problem)
        return f"{self.run}'s mirror: {'; '.join(filter(None, parts)) or 'nothing to send'}"
