"""Reading and writing users' files."""

from nextopen.market.files.folder import write_dataset
from nextopen.market.files.reading import WeightTable, read_dataset, read_weights

__all__ = ["WeightTable", "read_dataset", "read_weights", "write_dataset"]
