"""Episodes: the type, the loop that makes them, the file that keeps them, and replay."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
