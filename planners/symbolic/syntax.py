"""PDDL text to nested lists of words that remember their line.

The `pddl` library's grammar checks the syntax. Its own objects are not built, because they keep no lines.
"""

import functools
import re
import unicodedata
from typing import Any

from demoforge.sim.errors import DemoforgeError

MAX_CHARACTERS = 5_000_000
MAX_DEPTH = 100

_AMENDMENTS = r"""
%override NAME: /[^\W\d_][\w-]*/
%override NUMBER: /[0-9]+(\.[0-9]+)?/
%override ?variable: VARIABLE
VARIABLE: "?" NAME
%override action_def: LPAR ACTION NAME [PARAMETERS action_parameters] action_body_def RPAR
%override effect: LPAR AND effect* RPAR | c_effect
%override cond_effect: effect
"""
"""What people write beyond the library's grammar: accents, actions without parameters, and nested effects."""


class PddlError(DemoforgeError):
    """A mistake in a PDDL file. The message starts with the file and the line."""


class Word(str):
    """A lower-case word of a file."""

    place: str
    """The file and the line."""


Form = list[Any]
"""What stands between two brackets: words and further forms."""


def mistake(word: Word, message: str) -> PddlError:
    return PddlError(f"{word.place}: {message}")


def normalise(text: str) -> str:
    """One spelling for all letter cases, line ends and ways to encode an accent."""
    return re.sub(r"\r\n?", "\n", unicodedata.normalize("NFC", text.removeprefix("\ufeff").lower()))


@functools.cache
def _parser() -> Any:
    from lark import Lark
    from pddl.parser import GRAMMAR_FILE

    return Lark(GRAMMAR_FILE.read_text(encoding="utf-8") + _AMENDMENTS, parser="lalr", start=["domain", "problem"])


def parse(text: str, kind: str, source: str) -> Form:
    """The `(define ...)` of a "domain" or a "problem". Errors call the text `source`."""
    from lark import UnexpectedCharacters, UnexpectedToken

    if len(text) > MAX_CHARACTERS:
        raise PddlError(f"{source} has more than {MAX_CHARACTERS:,} characters, which is the limit for PDDL.")
    text = normalise(text)
    reader = _parser().parse_interactive(text, start=kind)
    unclosed: list[Form] = [[]]
    lines = [1]
    try:
        for token in reader.iter_parse():
            if token == "(":
                unclosed.append([])
                unclosed[-2].append(unclosed[-1])
                lines.append(token.line)
                if len(lines) > MAX_DEPTH:
                    raise PddlError(f"{source}, line {token.line}: brackets nest more than {MAX_DEPTH} deep.")
            elif token == ")":
                unclosed.pop()
                lines.pop()
            else:
                word = Word(token.value)
                word.place = f"{source}, line {token.line}"
                unclosed[-1].append(word)
    except (UnexpectedCharacters, UnexpectedToken) as error:
        found = re.split(r"(?<=.)[\s()]", text[error.pos_in_stream :][:40])[0]
        found = found[0] if found[0] in "()" else found
        raise PddlError(f"{source}, line {error.line}: {_explain(found, reader.accepts(), kind)}") from None
    if len(lines) > 1:
        raise PddlError(f'{source}, line {lines[-1]}: a "(" on this line is never closed.')
    if not unclosed[0]:
        raise PddlError(f"{source}, line 1: there is no PDDL here. It should start with (define ({kind} NAME).")
    definition: Form = unclosed[0][0]
    return definition


def _explain(found: str, accepted: set[str], kind: str) -> str:
    """Why a word cannot stand where it does, given the grammar's terminals that could."""
    if "\ufffd" in found or "\0" in found:
        return "this is not UTF-8 text. Save the file as UTF-8."
    if found in ("domain", "problem") and kind.upper() in accepted:
        return f"this is a {found}, not a {kind}. Give the domain first, then the problem."
    if accepted == {"$END"}:
        return f'{found!r} follows the end of the {kind}. Is there a ")" too many before it?'
    patterns = {name: _parser().get_terminal(name).pattern for name in accepted}
    choices = sorted(repr(each.value) if each.type == "str" else f"a {name.lower()}" for name, each in patterns.items())
    return f"expected {' or '.join(choices)}, but found {found!r}."
