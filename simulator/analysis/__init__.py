"""What can be worked out from finished runs: statistics, the summary and attribution."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
