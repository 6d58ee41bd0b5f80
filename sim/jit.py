"""How the hot loops are compiled. Numba takes long to import, so that waits for the first kernel."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
_unregistered: list[Callable[..., Any]] = []


def kernel(function: F) -> F:
    """Compile a function that Python calls, and cache the machine code on disk.

    Numba notices a change to the kernel's own file only. After editing a function that a kernel in another file
    calls, run `make install`, which clears the cache.
    """
    import numba

    _register()
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def shared(function: F) -> F:
    """Keep a function as plain Python, and let kernels call it too."""
    _unregistered.append(function)
    if "numba" in sys.modules:
        _register()
    return function


def _register() -> None:
    from numba.extending import register_jitable

    while _unregistered:
        register_jitable(error_model="numpy")(_unregistered.pop())
