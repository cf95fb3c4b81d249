"""Read a trained PyTorch sequence model and say which automaton it is.

The names in `__init__.pyi` are imported when they are first used, so that saved machines run without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
