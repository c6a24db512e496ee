"""lanefuse within PyTorch. Importing this lets torch.compile trace every op of `lanefuse`.

What it defines has autograd, and works under autocast.
"""

from lanefuse.torch import _library
from lanefuse.torch._cross_entropy import cross_entropy
from lanefuse.torch._mingru import MinGRU, mingru

__all__ = ["MinGRU", "cross_entropy", "mingru"]

_library.register_all()
