"""The `nextopen` command. Each subcommand is a module that loads only when it is asked for."""

from __future__ import annotations

import gc
import io
import os
import signal
import sys
from importlib import import_module
from typing import Annotated, Any, ClassVar

import typer
from typer.core import TyperCommand, TyperGroup

from nextopen import __version__
from nextopen.support.errors import NextopenError
from nextopen.support.text import printable


class LazyGroup(TyperGroup):
    """A group of commands that imports a command's module only when that command is run."""

    prefix = ""
    summaries: ClassVar[dict[str, str]] = {
        "demo": "Run every built-in agent on a synthetic market, and write a report.",
        "replay": "Run agents over history and store every fill.",
        "sql": "Ask the database a read-only query.",
        "runs": "List, show, compare, repeat or delete runs.",
        "attribution": "Say where runs' returns came from.",
        "browse": "Explore the database in a browser.",
        "agents": "List the agents and their parameters.",
        "settings": "List what --set takes.",
        "data": "Import, fetch, check or synthesise market data.",
        "fit": "Train a learned agent and save the fit.",
        "decompose": "Split a generated portfolio's return by the master equation.",
        "report": "Write an HTML report on runs.",
        "sweep": "Run a grid of parameters, and correct the winner for the search.",
        "paper": "Paper-trade, one more day at a time.",
    }

    def list_commands(self, ctx: Any) -> list[str]:
        return list(self.summaries)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """A stand-in, which is all that the list in --help needs."""
        return TyperCommand(cmd_name, short_help=self.summaries[cmd_name]) if cmd_name in self.summaries else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        app = import_module(f"nextopen.cli.{self.prefix}{name}").app
        app._add_completion, app.rich_markup_mode = False, None
        return name, typer.main.get_command(app), rest


app = typer.Typer(cls=LazyGroup, no_args_is_help=True, add_completion=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _nextopen(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Replay markets or paper-trade them: decide at the close, fill at the next open, ask SQL."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Runs use one thread anyway, and idle threads waste time.
    gc.set_threshold(200_000)  # Loading libraries makes many objects but no garbage, so collect rarely.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        typer.main.get_command(app)(prog_name="nextopen")
    except SystemExit as exit:
        if exit.code == 130:
            print("Interrupted. What was committed is safe.", file=sys.stderr)
        raise
    except NextopenError as error:
        if "--debug" in sys.argv:
            raise
        sys.exit("\n".join(map(printable, f"Error: {error}".split("\n"))))
    except OSError as error:
        sys.exit(f"Error: {error.filename or 'a file'}: {error.strerror or error}")
    except MemoryError:
        sys.exit("Error: there is not enough memory for this job. docs/performance.md says what each size needs.")
    finally:
        gc.freeze()  # This spares the interpreter a slow last collection as it exits.
