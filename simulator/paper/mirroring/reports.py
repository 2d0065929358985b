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
        parts = []
        if self.sent:
            sent = "sent 1 order" if self.sent == 1 else f"sent {self.sent} orders"
            rejected = sum(order.status == "rejected" for order in self.orders)
            parts.append(f"{sent}, of which {rejected} rejected" if rejected else sent)
        if self.note:
            parts.append(self.note)
        if self.problem:
            parts.append(f"failed: {self.problem}")
        return f"{self.run}'s mirror: {'; '.join(parts) or 'nothing to send'}"
