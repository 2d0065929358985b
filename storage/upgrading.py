"""Bring a database to today's format: for good when it is opened for writing, and only in appearance for a reader."""

from __future__ import annotations

import sqlite3

from sqlalchemy import Column, Connection, DefaultClause

from nextopen.storage import schema
from nextopen.storage.format import APPLICATION_ID, DATABASE
from nextopen.storage.views import create_views, drop_views


def upgrade(connection: Connection, driver: sqlite3.Connection, version: int) -> None:
    """Create the tables if `version` is 0, or else migrate them. The caller's one transaction covers all of it."""
    if version:
        drop_views(driver)
        DATABASE.upgrade(driver, version, "the database")
    else:
        schema.create(connection)
    create_views(driver)
    driver.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    driver.execute(f"PRAGMA user_version = {DATABASE.version}")


def present_as_current(connection: sqlite3.Connection) -> None:
    """Make an older database look like today's on this connection alone, through temporary views.

    Migrations only add tables and columns, so a missing table is empty and a missing column has its default.
    """
    for table in schema.metadata.tables.values():
        stored = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [table.name])}
        if missing := ", ".join(f'{_default(c)} AS "{c.name}"' for c in table.c if c.name not in stored):
            select = f"SELECT *, {missing} FROM main.{table.name}" if stored else f"SELECT {missing} WHERE 0"
            connection.execute(f"CREATE TEMP VIEW {table.name} AS {select}")
    create_views(connection, "temp")


def _default(column: Column[object]) -> str:
    return str(column.server_default.arg) if isinstance(column.server_default, DefaultClause) else "NULL"
