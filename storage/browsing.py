"""Open a database in Datasette: read-only, on loopback, with the cookbook's queries ready to run."""

from __future__ import annotations

import re
import socket
import sqlite3
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nextopen.storage.aggregates import add_aggregates
from nextopen.storage.reader import connect, prepare, reading
from nextopen.support.errors import NextopenError

HOST = "127.0.0.1"
NAME = "nextopen"  # Of the database, in addresses.
PUBLIC_TABLES = ("runs", "sweeps")
SETTINGS = {"sql_time_limit_ms": 120_000, "suggest_facets": False, "allow_download": False, "default_cache_ttl": 0}

# What a query's parameter stands for while its box is empty.
_RUN = "coalesce(nullif(:run, ''), (select run from runs where last_day is not null order by has_prices desc, id desc))"
_DEFAULTS = {
    "run": _RUN,
    "other": f"coalesce(nullif(:other, ''), (select run from runs where run != {_RUN} order by id desc))",
    "date": f"coalesce(nullif(:date, ''), (select last_day from runs where run = {_RUN}))",
    "symbol": f"coalesce(nullif(:symbol, ''), (select symbol from pnl where run = {_RUN} order by pnl desc))",
}
_DEFAULTS_IN_WORDS = {
    "run": "the newest run",
    "other": "the newest other run",
    "date": "the run's last day",
    "symbol": "the run's most profitable symbol",
}


def cookbook() -> dict[str, str]:
    """The queries of docs/cookbook.md by title, with parameters such as `:run` in place of its examples' values."""
    text = files("nextopen.storage").joinpath("cookbook.sql").read_text("utf-8")
    return {title: query.strip() for title, query in re.findall(r"(?m)^-- (.+)\n((?:.+\n)+)", text)}


def serve(path: Path, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` is given the address, once it can be opened."""
    application = datasette_application(path)
    import uvicorn

    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise NextopenError(f"port {port} cannot be used: {error.strerror}. Choose another with --port") from None
    with listener:
        announce(f"http://{HOST}:{listener.getsockname()[1]}/{NAME}")
        uvicorn.Server(uvicorn.Config(application, log_level="warning", ws="none")).run([listener])


def datasette_application(path: Path) -> Callable[..., Any]:
    try:
        from datasette.app import Datasette
        from datasette.database import Database
        from datasette.utils.asgi import Response
    except ImportError:
        raise NextopenError("browsing needs Datasette. In Nextopen's folder, run: pip install '.[browse]'") from None

    class ReadOnlyDatabase(Database):
        """Connects as every other reader does, so that an older format has today's views too."""

        def connect(self, write: bool = False) -> sqlite3.Connection:
            connection = connect(path)
            prepare(connection, path)
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            add_aggregates(connection)
            return connection

    with reading(path) as connection:
        tables = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
    about = {
        "tables": {name: {"hidden": True} for name in tables if name not in PUBLIC_TABLES},
        "queries": dict(_canned(title, query) for title, query in cookbook().items()),
    }
    datasette = Datasette(metadata={"title": path.name, "databases": {NAME: about}}, settings=SETTINGS)
    datasette.remove_database("_memory")
    datasette.add_database(ReadOnlyDatabase(datasette, str(path)), NAME)
    inner = datasette.app()

    async def application(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            # Any web page can point a name of its own at loopback, and would then be allowed to read our answers.
            host = urlsplit("//" + dict(scope["headers"]).get(b"host", b"").decode("latin-1")).hostname
            if host not in (HOST, "localhost"):
                return await Response.text(f"Open this as {HOST} or localhost.", 403).asgi_send(send)
            if b"sql=" not in scope["query_string"] and b"_nocount" not in scope["query_string"]:
                # Counting the rows of a view such as `holdings` would hold its first page up for minutes.
                scope = scope | {"query_string": b"&".join(filter(None, [scope["query_string"], b"_nocount=1"]))}
        await inner(scope, receive, send)

    return application


def _canned(title: str, query: str) -> tuple[str, dict[str, object]]:
    """A query's address, and its entry in Datasette's metadata."""
    used = [name for name in _DEFAULTS if f":{name}" in query]
    defaults = "; ".join(f"an empty {name} means {_DEFAULTS_IN_WORDS[name]}" for name in used)
    return re.sub(r"\W+", "-", title.lower().replace("'", "")).strip("-"), {
        "title": title,
        "description": f"{defaults.capitalize()}." if used else "",
        "sql": re.sub(rf":({'|'.join(_DEFAULTS)})\b", lambda match: _DEFAULTS[match[1]], query),
        "params": used,
        "hide_sql": bool(used),
    }
