from .booking import run as run
from .jobs import Job as Job
from .lifecycle import edit as edit
from .lifecycle import start as start
from .lifecycle import stop as stop
from .overview import status as status
from .preview import orders as orders
from .scheduling import schedule as schedule
