"""Paper trading: the replay's one-day function, called once a day, with everything between days in the database."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
