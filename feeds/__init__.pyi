from .folder import write_dataset as write_dataset
from .importing import import_data as import_data
from .opening import file_on_disk as file_on_disk
from .reading import WeightTable as WeightTable
from .reading import read_dataset as read_dataset
from .reading import read_history as read_history
from .reading import read_table as read_table
from .reading import read_weights as read_weights
