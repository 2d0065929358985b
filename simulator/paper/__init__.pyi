from .booking import run as run
from .booking import start as start
from .overview import orders as orders
from .overview import status as status
from .overview import stop as stop
from .scheduling import schedule as schedule
