"""The public module of performance statistics on plain arrays. They are defined in `analysis/statistics.py`."""

from nextopen.analysis.statistics import *  # noqa: F403
