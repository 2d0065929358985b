"""Reading and writing users' files.

`sources` opens them as sheets, `columns` and `layouts` find what they hold, `bars` and `tables` turn the rows into
prices as traded and the other tables, and `reading` ties these steps together.
"""

from nextopen.market.files.folder import write_dataset
from nextopen.market.files.importing import import_data
from nextopen.market.files.reading import WeightTable, read_dataset, read_table, read_weights

__all__ = ["WeightTable", "import_data", "read_dataset", "read_table", "read_weights", "write_dataset"]
