"""Run tasks on a Dask cluster that shares no disk with this machine."""

from __future__ import annotations

import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from nextopen import __version__
from nextopen.agents.base import Agent
from nextopen.agents.config.recipes import from_recipe, recipe_of
from nextopen.market.market import Market
from nextopen.support.blame import loaded_modules
from nextopen.support.errors import NextopenError
from nextopen.sweeps.tasks import MarketCache, Pool, Task, TaskResult, run_task

try:
    import distributed
except ImportError:
    raise NextopenError("a scheduler needs Dask. In Nextopen's folder, run: pip install '.[cluster]'") from None

CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 120  # Long enough for a cluster to replace them.
MAX_SHIPPED_BYTES = 2**30  # In all the agents' files.

_one_at_a_time = threading.Lock()  # A market is not safe to share between threads.


class Cluster(Pool):
    """Runs tasks on the workers of a Dask scheduler that the user has started."""

    def __init__(self, address: str, market: Market, files: list[Path], token: str) -> None:
        """`token` names the sweep, so that resuming replaces what a killed coordinator left on the cluster."""
        if sum(file.stat().st_size for file in files) > MAX_SHIPPED_BYTES:
            raise NextopenError(f"the agents' files may have {MAX_SHIPPED_BYTES:,} bytes at most, to go to a cluster")
        self._address, self._name = address, f"nextopen-{token}"
        self._tickets: dict[Any, int] = {}
        try:
            self._client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise NextopenError(f"no Dask scheduler answers at {address}: {error}") from None
        try:
            self._count_workers()
            self._client.register_plugin(SweepInputs(market, files), name=self._name)
        except BaseException as error:
            self.close()
            if isinstance(error, Exception):
                raise self._failure(error) from None
            raise

    def describe(self, number: int, agent: Agent) -> bytes:
        return recipe_of(agent)

    def submit(self, ticket: int, task: Task) -> None:
        try:
            self._tickets[self._client.submit(_run, self._name, task, pure=False)] = ticket
        except Exception as error:
            raise self._failure(error) from None

    def collect(self) -> tuple[int, TaskResult | None]:
        try:
            future = self._first_to_end()
            ticket = self._tickets.pop(future)
            return ticket, future.result()
        except distributed.KilledWorker:  # Dask has already tried it on other workers.
            return ticket, None
        except (Exception, CancelledError) as error:
            raise self._failure(error) from None

    def close(self) -> None:
        with self._client, suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._tickets))
                self._client.unregister_worker_plugin(self._name)

    def _first_to_end(self) -> Any:
        staffed_at = time.monotonic()
        while True:
            if self._count_workers():
                staffed_at = time.monotonic()
            elif time.monotonic() - staffed_at > SECONDS_WITHOUT_WORKERS:
                raise NextopenError(f"it has had no worker for {SECONDS_WITHOUT_WORKERS} seconds")
            with self._client.as_current(), suppress(TimeoutError):
                return distributed.wait(list(self._tickets), 1, "FIRST_COMPLETED").done.pop()

    def _count_workers(self) -> int:
        count = len(self._client.nthreads())
        self.capacity = 2 * max(count, 1)  # Each worker has a second task, to start while its result is fetched.
        return count

    def _failure(self, error: BaseException) -> NextopenError:
        cause = str(error) if isinstance(error, NextopenError) else f"{type(error).__name__}: {error}"
        if isinstance(error, CancelledError | distributed.comm.CommClosedError):
            cause = "the scheduler was lost, or dropped the work"
        return NextopenError(f"the cluster at {self._address} cannot go on: {cause}. Repeat the command to resume")


class SweepInputs(distributed.WorkerPlugin):
    """The data and the user's files. The scheduler hands it once to each worker, also to those that join later."""

    def __init__(self, market: Market, files: list[Path]) -> None:
        self.version, self.dataset, self.rules = __version__, market.dataset, market.rules
        self.files = {str(file): file.read_bytes() for file in files}

    def setup(self, worker: Any) -> None:
        self.root = Path(tempfile.mkdtemp(prefix="nextopen-", dir=worker.local_directory)).resolve()
        for name, content in self.files.items():
            self._moved(name).parent.mkdir(parents=True, exist_ok=True)
            self._moved(name).write_bytes(content)

    def teardown(self, worker: Any) -> None:
        """The next sweep may bring other modules of the same names."""
        for name, module in loaded_modules().items():
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(self.root)):
                del sys.modules[name]
        sys.path[:] = [folder for folder in sys.path if not folder.startswith(str(self.root))]
        shutil.rmtree(self.root, ignore_errors=True)

    @cached_property
    def markets(self) -> MarketCache:
        return MarketCache(Market(self.dataset, self.rules))

    def run(self, task: Task) -> TaskResult:
        if self.version != __version__:
            raise NextopenError(f"a worker has Nextopen {__version__}, and this machine {self.version}")
        result = run_task(task, self.markets, lambda recipe: from_recipe(recipe, self._located))
        for batches in result.runs:  # Messages should name the user's files, not their copies.
            for batch in batches:
                notices = batch["rows"]["notices"]
                batch["rows"]["notices"] = [(*row, self._original(detail), source) for *row, detail, source in notices]
                if message := batch["standing"].message:
                    batch["standing"] = replace(batch["standing"], message=self._original(message))
        return result.packed()

    def _moved(self, path: str) -> Path:
        """The coordinator's tree is mirrored under `root`, so neighbours stay neighbours."""
        parts: list[str] = []
        for part in PurePath(path).parts[1:]:
            parts = parts[:-1] if part == ".." else [*parts, part]
        return self.root.joinpath(*parts)

    def _original(self, text: str) -> str:
        return text.replace(str(self.root), "")

    def _located(self, path: str) -> Path:
        """A file or folder that was sent has a copy here. Any other path, such as one to write to, stays as it is."""
        return self._moved(path) if self._moved(path).exists() else Path(path)


def _run(name: str, task: Task) -> TaskResult:
    with _one_at_a_time:
        return distributed.get_worker().plugins[name].run(task)
