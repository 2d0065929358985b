"""Nextopen: decide at the close, fill at the next open, ask SQL.

`__init__.pyi` lists the public names. Each loads when it is first used, so that start-up is quick.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
