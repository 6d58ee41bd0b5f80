"""Arrays that are slow to work out, kept in the user's cache folder."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable, Sequence

import numpy as np
import platformdirs


def cached(folder: str, key: str, compute: Callable[[], Sequence[np.ndarray]]) -> list[np.ndarray]:
    """What `compute` gave for this key before. Processes may race: a file appears whole or not at all."""
    name = hashlib.sha256(key.encode()).hexdigest()[:32]
    path = platformdirs.user_cache_path("demoforge") / folder / f"{name}.arrays"
    with contextlib.suppress(OSError, ValueError, EOFError), path.open("rb") as file:
        return [np.load(file) for _ in range(np.load(file))]
    arrays = list(compute())
    draft = path.with_name(f"{name}.{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):  # A full or read-only disk costs time, and nothing else.
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as output:
                for array in (np.array(len(arrays)), *arrays):
                    np.save(output, array)
                output.flush()
                os.fsync(output.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    return arrays
