"""From format 1 of the database to format 2. It adds tables and columns, and rewrites no public row."""

from __future__ import annotations

import json
import sqlite3
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

_STATEMENTS = """
ALTER TABLE runs ADD COLUMN broker TEXT;
ALTER TABLE runs ADD COLUMN dataset_id INTEGER DEFAULT 0;
ALTER TABLE runs ADD COLUMN has_prices INTEGER DEFAULT 0;
ALTER TABLE fills_rows ADD COLUMN weight FLOAT;
ALTER TABLE listings ADD COLUMN dataset_id INTEGER DEFAULT 0;
ALTER TABLE listings ADD COLUMN superseded INTEGER DEFAULT 0;
CREATE INDEX ix_listings_dataset_id ON listings (dataset_id);
ALTER TABLE targets_rows ADD COLUMN left_alone INTEGER DEFAULT 0;
ALTER TABLE notices_rows ADD COLUMN source TEXT;
ALTER TABLE pnl_rows ADD COLUMN settled_on INTEGER;
ALTER TABLE decision_rows ADD COLUMN kind TEXT;
ALTER TABLE accounts ADD COLUMN home TEXT;
ALTER TABLE accounts ADD COLUMN broker_reference TEXT;
ALTER TABLE accounts ADD COLUMN revision_seen INTEGER DEFAULT 0;
ALTER TABLE accounts ADD COLUMN checked_at TEXT;
ALTER TABLE accounts ADD COLUMN watched INTEGER DEFAULT 1;
DROP TABLE action_rows;
DROP TABLE late_share_rows;
CREATE TABLE dataset_rows (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, fingerprint TEXT UNIQUE, name TEXT,
    origin_id INTEGER);
CREATE TABLE market_rows (dataset_id INTEGER NOT NULL, part TEXT NOT NULL, data BLOB, PRIMARY KEY (dataset_id, part));
CREATE TABLE revision_rows (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, dataset_id INTEGER, date TEXT, symbol TEXT,
    detail TEXT);
CREATE TABLE order_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, orders BLOB, PRIMARY KEY (run_id, day));
CREATE TABLE checkpoint_rows (run_id INTEGER NOT NULL, member TEXT NOT NULL, day INTEGER NOT NULL, books BLOB,
    PRIMARY KEY (run_id, member, day));
CREATE TABLE correction_rows (id INTEGER NOT NULL PRIMARY KEY, run_id INTEGER, learnt_at TEXT, date TEXT, symbol TEXT,
    asset TEXT, cause TEXT, equity_before FLOAT, equity_after FLOAT);
CREATE INDEX ix_correction_rows_run_id ON correction_rows (run_id);
CREATE TABLE first_equity_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, equity FLOAT,
    PRIMARY KEY (run_id, day)) WITHOUT ROWID;
CREATE TABLE mirror_rows (run_id INTEGER NOT NULL PRIMARY KEY, broker TEXT, since TEXT, until TEXT, reference TEXT,
    account TEXT, token TEXT, take_over INTEGER, displaced TEXT, sent_through TEXT, problem TEXT);
CREATE TABLE mirror_plan_rows (run_id INTEGER NOT NULL, decided TEXT NOT NULL, date TEXT,
    PRIMARY KEY (run_id, decided));
CREATE TABLE mirror_order_rows (run_id INTEGER NOT NULL, id TEXT NOT NULL, decided TEXT, date TEXT, symbol TEXT,
    status TEXT, detail TEXT, weight FLOAT, held FLOAT, wanted FLOAT, quantity FLOAT, close FLOAT,
    PRIMARY KEY (run_id, id));
CREATE TABLE mirror_fill_rows (run_id INTEGER NOT NULL, id TEXT NOT NULL, date TEXT, symbol TEXT, quantity FLOAT,
    price FLOAT, fee FLOAT, PRIMARY KEY (run_id, id));
CREATE INDEX mirror_fills_by_date ON mirror_fill_rows (run_id, date, symbol);
CREATE TABLE mirror_day_rows (run_id INTEGER NOT NULL, date TEXT NOT NULL, equity FLOAT, PRIMARY KEY (run_id, date));
CREATE TABLE mirror_holding_rows (run_id INTEGER NOT NULL, date TEXT NOT NULL, symbol TEXT NOT NULL, quantity FLOAT,
    simulated FLOAT, close FLOAT, PRIMARY KEY (run_id, date, symbol));
CREATE TABLE accruals_rows (run_id INTEGER, day INTEGER, listing INTEGER, kind TEXT, amount FLOAT);
CREATE INDEX accruals_by_day ON accruals_rows (run_id, day);
CREATE TABLE price_rows (dataset_id INTEGER NOT NULL, day INTEGER NOT NULL, block INTEGER NOT NULL,
    open_0 FLOAT, open_1 FLOAT, open_2 FLOAT, open_3 FLOAT, open_4 FLOAT, open_5 FLOAT, open_6 FLOAT, open_7 FLOAT,
    price_0 FLOAT, price_1 FLOAT, price_2 FLOAT, price_3 FLOAT, price_4 FLOAT, price_5 FLOAT, price_6 FLOAT,
    price_7 FLOAT, unclosed INTEGER, PRIMARY KEY (dataset_id, day, block)) WITHOUT ROWID;
CREATE TABLE label_rows (dataset_id INTEGER NOT NULL, name TEXT NOT NULL, asset TEXT NOT NULL, day INTEGER NOT NULL,
    label TEXT, PRIMARY KEY (dataset_id, name, asset, day)) WITHOUT ROWID;
CREATE TABLE series_rows (dataset_id INTEGER NOT NULL, name TEXT NOT NULL, day INTEGER NOT NULL, value FLOAT,
    PRIMARY KEY (dataset_id, name, day)) WITHOUT ROWID;
CREATE TABLE stretch_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, listing INTEGER NOT NULL, last_day INTEGER,
    last_fill INTEGER, quantity FLOAT, value_before FLOAT, price FLOAT, PRIMARY KEY (run_id, day, listing))
    WITHOUT ROWID;
CREATE TABLE trade_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, listing INTEGER NOT NULL,
    ending INTEGER NOT NULL, side INTEGER, opened INTEGER, first_listing INTEGER, pnl FLOAT, fees FLOAT,
    PRIMARY KEY (run_id, day, listing, ending)) WITHOUT ROWID;
CREATE TABLE traced_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, assets TEXT, positions BLOB,
    PRIMARY KEY (run_id, day));
CREATE TABLE provenance_rows (run_id INTEGER NOT NULL, since TEXT NOT NULL, recipe BLOB, obstacle TEXT, broker TEXT,
    data TEXT, libraries TEXT, files TEXT, home TEXT, PRIMARY KEY (run_id, since));
CREATE TABLE funding_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, deposit FLOAT, wealth FLOAT, cash_rate FLOAT,
    PRIMARY KEY (run_id, day)) WITHOUT ROWID;
CREATE TABLE impact_rows (run_id INTEGER NOT NULL, day INTEGER NOT NULL, cost FLOAT, measured FLOAT,
    PRIMARY KEY (run_id, day)) WITHOUT ROWID;
CREATE TABLE deposit_rows (id INTEGER NOT NULL PRIMARY KEY, run_id INTEGER, date TEXT, recorded_at TEXT, amount FLOAT);
CREATE TABLE source_rows (sha256 TEXT NOT NULL PRIMARY KEY, text TEXT);
INSERT INTO sqlite_stat1 VALUES ('price_rows', 'price_rows', '4000000 400000 64 1'),
    ('stretch_rows', 'stretch_rows', '1500000 150000 25 1'), ('trade_rows', 'trade_rows', '3000000 300000 50 1 1');
UPDATE sqlite_stat1 SET stat = stat || ' noskipscan';
UPDATE pnl_rows SET settled_on = 0 WHERE settled != 0 AND run_id IN (SELECT run_id FROM accounts)
"""
_MOVED_MODULES = {
    "generated": "baselines.generated",
    "hold": "baselines.hold",
    "min_variance": "baselines.min_variance",
    "weights": "baselines.weights",
    "bandits": "bandits.orthogonal",
    "thompson": "bandits.thompson",
}


def migrate(connection: sqlite3.Connection) -> sqlite3.Connection:
    from nextopen.support import codec

    for statement in _STATEMENTS.split(";"):
        connection.execute(statement)
    [(file,)] = connection.execute("SELECT file FROM pragma_database_list WHERE name = 'main'")
    for run_id, recipe in connection.execute("SELECT run_id, recipe FROM accounts").fetchall():
        agent = _agent(json.loads(recipe))
        encoded = codec.encode(agent, split=lambda part: part.parts if type(part) is _Tag else None)
        values = encoded, str(Path(file).parent), run_id
        connection.execute("UPDATE accounts SET recipe = ?, home = ? WHERE run_id = ?", values)
    return connection


@dataclass(eq=False)
class _Tag:
    """A tagged value of the new recipe, such as an agent or a file."""

    parts: list[Any]


def _agent(recipe: dict[str, Any]) -> _Tag:
    parameters = {name: _value(value) for name, value in recipe["parameters"].items()}
    return _Tag(["agent", _reference(recipe), parameters, recipe["spelled"]])


def _reference(place: dict[str, Any]) -> dict[str, str]:
    reference: dict[str, str] = {
        key: place[key] for key in ("name", "file", "module", "member", "folder") if key in place
    }
    package, _, module = reference.get("module", "").rpartition(".")
    if package == "nextopen.agents":
        reference["module"] = f"{package}.{_MOVED_MODULES.get(module, module)}"
    return reference


def _value(value: Any) -> Any:
    """In format 1, a value that JSON lacks was an object whose one key named its type."""
    import numpy as np

    if isinstance(value, list):
        return [_value(item) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    builders: dict[str, Any] = {
        "agent": _agent,
        "function": lambda place: _Tag(["function", _reference(place)]),
        "path": lambda path: _Tag(["file", path]),
        "date": date.fromisoformat,
        "datetime": datetime.fromisoformat,
        "array": lambda array: np.array(array[1], array[0]),
    }
    collections: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "dict": dict}
    return builders[kind](content) if kind in builders else collections[kind](_value(content))
