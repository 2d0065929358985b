"""What every worker process needs."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time

# A forked worker starts at once, with its parent's libraries loaded. Forking is only safe on Linux.
CONTEXT = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG in prctl(2)


def become_worker() -> None:
    """Call this first in a worker."""
    _exit_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # Collecting inherited objects would copy their memory, and might close the parent's files.


def _exit_with_parent() -> None:
    """A worker must not outlive a parent that is killed."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":  # The kernel ends even a worker that is stuck in compiled code.
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    def watch() -> None:
        if parent.sentinel is None:  # loky gives its workers none, except on Windows.
            while os.getppid() == parent.pid:
                time.sleep(0.2)
        else:
            parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
