"""The errors that a user can act on."""

import difflib
from collections.abc import Iterable


class DemoforgeError(Exception):
    """A problem with the user's input or machine. The message names the cause and the way out."""


def unknown(kind: str, name: str, valid: Iterable[str]) -> DemoforgeError:
    """The error for a name that is not among the valid ones, with the nearest as a suggestion."""
    names = list(valid)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    hint = f' Did you mean "{close[0]}"?' if close else ""
    return DemoforgeError(f'Unknown {kind} "{name}".{hint} Choose from: {", ".join(names)}.')
