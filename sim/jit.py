"""How the hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache the machine code on disk.

    Numba notices a change to the kernel's own file only. After editing a function that a kernel in another file
    calls, run `make install`, which clears the cache.
    """
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def shared(function: F) -> F:
    """Keep a function as plain Python, and let kernels call it too."""
    return cast(F, register_jitable(error_model="numpy")(function))
