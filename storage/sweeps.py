"""Sweeps in the database: finding the one to resume, and adding its points."""

from __future__ import annotations

import datetime
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from nextopen.storage import schema
from nextopen.storage.batches import Batch
from nextopen.storage.database import Database
from nextopen.storage.locks import sweep_lock
from nextopen.storage.runs import RunRecord, unique_name
from nextopen.support.errors import StorageError


@dataclass(frozen=True)
class FinishedPoint:
    """A point that has run, or failed to, and is ready to be stored."""

    number: int
    parameters: dict[str, Any]
    run: RunRecord  # Its row of `runs` before the first day, but with its final status.
    batches: Iterable[Batch]


class SweepWriter:
    """Adds points to the sweep of this name and definition, which it creates if there is none.

    `notes` are stored with the definition, but changing them does not make it a different sweep.
    """

    def __init__(self, database: Database, name: str, definition: dict[str, Any], notes: dict[str, Any]) -> None:
        self._database, sweeps = database, schema.sweeps
        self.fingerprint = hashlib.sha256(json.dumps([name, definition]).encode()).hexdigest()[:16]
        # If this sweep is new but its name is taken, the definition of the last sweep with that name.
        self.namesake: dict[str, Any] | None = None
        with database.transaction() as connection:
            same = connection.execute(select(sweeps).where(sweeps.c.fingerprint == self.fingerprint)).first()
            if same:
                self.id, self.name = same.id, same.sweep
                noted = json.dumps(json.loads(same.definition) | notes)
                connection.execute(sweeps.update().where(sweeps.c.id == same.id).values(definition=noted))
                return
            # This range holds the name and its numbered forms, such as `dwp#2`, because "$" sorts just after "#".
            similar = select(sweeps).where(sweeps.c.sweep >= name, sweeps.c.sweep < name + "$")
            namesakes = connection.execute(similar.order_by(sweeps.c.id)).all()
            self.name = unique_name(name, {sweep.sweep for sweep in namesakes})
            if self.name != name:
                self.namesake = json.loads(namesakes[-1].definition)
            row = {
                "sweep": self.name,
                "definition": json.dumps(definition | notes),
                "fingerprint": self.fingerprint,
                "created_at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            }
            self.id = connection.execute(sweeps.insert(), row).lastrowid

    def missing(self, size: int) -> list[int]:
        """The numbers of the points that are not stored yet, in a grid of this size."""
        with self._database.transaction() as connection:
            stored = set(connection.scalars(select(schema.points.c.point).where(schema.points.c.sweep_id == self.id)))
        return [number for number in range(1, size + 1) if number not in stored]

    def add(self, points: Sequence[FinishedPoint]) -> None:
        """A point is stored whole, with its run, or not at all."""
        database = self._database
        with database.transaction() as connection:
            for point in points:
                [(run_id, _)] = database.add_runs(connection, [point.run])
                for batch in point.batches:
                    database.write(connection, run_id, batch)
                row = {"sweep_id": self.id, "point": point.number, "run_id": run_id}
                connection.execute(schema.points.insert(), row | {"parameters": json.dumps(point.parameters)})


def delete(database: Database, name: str) -> None:
    sweeps, points, runs = schema.sweeps, schema.points, schema.runs
    with database.transaction() as connection:
        sweep = connection.execute(select(sweeps).where(sweeps.c.sweep == name)).first()
    if sweep is None:
        raise StorageError(f"there is no sweep {name!r} in {database.path}")
    with sweep_lock(database, name, sweep.fingerprint):
        with database.transaction() as connection:
            own = select(runs.c.run).join(points, points.c.run_id == runs.c.id).where(points.c.sweep_id == sweep.id)
            names = connection.scalars(own).all()
        database.delete_runs(names)
        with database.transaction() as connection:
            connection.execute(sweeps.delete().where(sweeps.c.id == sweep.id))
