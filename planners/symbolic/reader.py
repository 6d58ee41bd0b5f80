"""Gives parsed PDDL its meaning, and finds the mistakes that a grammar cannot."""

import difflib
import itertools
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import TypeVar

from demoforge.planners.symbolic.model import Action, Atom, Effect, Formula, Junction, Literal, Problem, Variables
from demoforge.planners.symbolic.syntax import Form, Word, mistake

T = TypeVar("T")
Scope = dict[str, str]
"""The variables in reach, each with a name of its own, so that an inner one can hide an outer one."""

MAX_COST = 10**9
MAX_DECIMALS = 4
MAX_PARAMETERS = 100
_ONLY_COSTS = "Numbers are supported only as action costs: (increase (total-cost) AMOUNT), outside when and forall."


def read(domain: Form, problem: Form) -> Problem:
    return _Reader(domain, problem).problem()


def _section(definition: Form, keyword: str) -> Form:
    return next((form[1:] for form in definition[1:] if form[0] == keyword), [])


def _typed(words: Form) -> Iterator[tuple[Word, Form]]:
    """Each name of `a b - type c - (either one other) d` with its types."""
    names: list[Word] = []
    remaining = iter(words)
    for word in remaining:
        if word == "-":
            kind = next(remaining)
            yield from ((name, kind[1:] if isinstance(kind, list) else [kind]) for name in names)
            names = []
        else:
            names.append(word)
    yield from ((name, ["object"]) for name in names)


def _find(kind: str, name: Word, declared: Mapping[str, T]) -> T:
    if name not in declared:
        close = difflib.get_close_matches(name, list(declared), n=1)
        hint = f'Did you mean "{close[0]}"?' if close else "Declare it, or correct its name."
        raise mistake(name, f'the {kind} "{name}" is not declared. {hint}')
    return declared[name]


def _declare(kind: str, name: Word, value: T, declared: dict[str, T]) -> None:
    if name in declared:
        raise mistake(name, f'the {kind} "{name}" is declared twice. Rename or remove one.')
    declared[str(name)] = value


def _number(word: Word) -> Fraction:
    if len(word) > 40 or (value := Fraction(word)) > MAX_COST or 10**MAX_DECIMALS % value.denominator:
        raise mistake(word, f"a cost can be at most {MAX_COST:,}, with at most {MAX_DECIMALS} decimals.")
    return value


class _Reader:
    def __init__(self, domain: Form, problem: Form) -> None:
        self.domain, self.instance = domain, problem
        self.serial = itertools.count()
        self.tested: set[str] = set()
        name, (wanted,) = domain[1][1], _section(problem, ":domain")
        if wanted != name:
            raise mistake(wanted, f'this problem is for the domain "{wanted}", but the domain given is "{name}".')
        self.members = self.types()
        self.objects = self.members["object"]
        self.predicates = self.signatures("predicate", _section(domain, ":predicates"))
        self.predicates["="] = [self.objects, self.objects]
        self.functions = self.signatures("function", _section(domain, ":functions"))
        self.functions.setdefault("total-cost", [])

    def types(self) -> dict[str, dict[str, None]]:
        """The objects of each type, those of its subtypes included."""
        parents: dict[str, set[str]] = {"object": set()}
        for name, (parent,) in _typed(_section(self.domain, ":types")):
            parents.setdefault(name, set()).add(parent)
            parents.setdefault(parent, {"object"})
        members: dict[str, dict[str, None]] = {kind: {} for kind in parents}
        declared: dict[str, Form] = {}
        for name, kinds in _typed(_section(self.domain, ":constants")):
            _declare("constant", name, kinds, declared)
        for name, kinds in _typed(_section(self.instance, ":objects")):
            if declared.get(name) != kinds:
                _declare("object", name, kinds, declared)
        for each, kinds in declared.items():
            _find("type", kinds[0], parents)
            pending = ["object", *kinds]
            while pending:
                if each not in members[kind := pending.pop()]:
                    members[kind][each] = None
                    pending += parents[kind]
        return members

    def range_of(self, kinds: Form) -> dict[str, None]:
        ranges = [_find("type", kind, self.members) for kind in kinds]
        return ranges[0] if len(ranges) == 1 else dict.fromkeys(itertools.chain(*ranges))

    def signatures(self, kind: str, forms: Form) -> dict[str, list[dict[str, None]]]:
        """The objects that each argument of each predicate or function takes."""
        declared: dict[str, list[dict[str, None]]] = {}
        for name, *arguments in (form for form in forms if isinstance(form, list)):
            _declare(kind, name, [self.range_of(kinds) for _, kinds in _typed(arguments)], declared)
        return declared

    def variables(self, words: Form, outer: Scope) -> tuple[Variables, Scope]:
        variables: Variables = {}
        scope: Scope = {}
        for name, kinds in _typed(words):
            _declare("variable", name, f"{name} {next(self.serial)}", scope)
            variables[scope[name]] = self.range_of(kinds)
            if len(scope) > MAX_PARAMETERS:
                raise mistake(name, f"a list can have at most {MAX_PARAMETERS} variables.")
        return variables, outer | scope

    def atom(self, form: Form | Word, scope: Scope, kind: str = "predicate") -> Atom:
        name, *terms = form if isinstance(form, list) else [form]
        if kind == "predicate" and (name in ("<", ">", "<=", ">=") or not all(map(_is_term, terms))):
            raise mistake(name, _ONLY_COSTS)
        ranges = _find(kind, name, self.predicates if kind == "predicate" else self.functions)
        if len(terms) != len(ranges):
            raise mistake(name, f'"{name}" is declared with {len(ranges)} argument(s), but has {len(terms)} here.')
        for position, (term, allowed) in enumerate(zip(terms, ranges, strict=True), 1):
            if term[0] == "?":
                _find("variable", term, scope)
            elif term not in allowed:
                _find("object", term, self.objects)
                raise mistake(term, f'"{term}" is of the wrong type for argument {position} of "{name}".')
        return (str(name), *(scope.get(term, str(term)) for term in terms))

    def formula(self, form: Form, scope: Scope, positive: bool = True) -> Formula:
        match form or ["and"]:
            case ["not", inner]:
                return self.formula(inner, scope, not positive)
            case ["and" | "or" as word, *inner]:
                parts = tuple(self.formula(part, scope, positive) for part in inner)
                return Junction((word == "and") == positive, parts, {})
            case ["imply", premise, conclusion]:
                return self.formula(["or", ["not", premise], conclusion], scope, positive)
            case ["forall" | "exists" as word, words, inner]:
                variables, scope = self.variables(words, scope)
                return Junction((word == "forall") == positive, (self.formula(inner, scope, positive),), variables)
        self.tested.add(form[0])
        return Literal(self.atom(form, scope), positive)

    def effects(
        self, form: Form, scope: Scope, conditions: tuple[Formula, ...], variables: Variables, action: Action
    ) -> None:
        """Add what `form` does to the action's effects and costs."""
        match form or ["and"]:
            case ["and", *parts]:
                for part in parts:
                    self.effects(part, scope, conditions, variables, action)
            case ["forall", words, inner]:
                more, scope = self.variables(words, scope)
                self.effects(inner, scope, conditions, variables | more, action)
            case ["when", condition, inner]:
                self.effects(inner, scope, (*conditions, self.formula(condition, scope)), variables, action)
            case ["increase", ["total-cost"] | "total-cost", amount] if not conditions and not variables:
                if isinstance(amount, list) and not amount[0][0].isalpha():
                    raise mistake(amount[0], "a cost must be one number or one function, with no arithmetic.")
                constant = isinstance(amount, Word) and amount[0].isdigit()
                action.costs.append(_number(amount) if constant else self.atom(amount, scope, "function"))
            case ["increase" | "decrease" | "assign" | "scale-up" | "scale-down" as word, *_]:
                raise mistake(word, _ONLY_COSTS)
            case ["oneof" as word, *_]:
                raise mistake(word, "effects with several outcomes are not supported. Keep the intended one.")
            case ["=" as word, *_] | ["not", ["=" as word, *_]]:
                raise mistake(word, 'an effect cannot change "=".')
            case _:
                positive = form[0] != "not"
                literal = Literal(self.atom(form if positive else form[1], scope), positive)
                action.effects.append(Effect(literal, conditions, variables))

    def actions(self) -> list[Action]:
        actions: dict[str, Action] = {}
        for keyword, name, *body in (form for form in self.domain[2:] if form[0] in (":action", ":derived")):
            if keyword == ":derived":
                raise mistake(keyword, "derived predicates are not supported. Write the formula where it is used.")
            parts = dict(zip(body[::2], body[1::2], strict=True))
            parameters, scope = self.variables(parts.get(":parameters", []), {})
            action = Action(str(name), parameters, self.formula(parts.get(":precondition", []), scope), [], [])
            self.effects(parts.get(":effect", []), scope, (), {}, action)
            _declare("action", name, action, actions)
        return list(actions.values())

    def problem(self) -> Problem:
        actions = self.actions()
        truth: dict[Atom, bool] = {}
        values: dict[Atom, Fraction] = {}
        for form in _section(self.instance, ":init"):
            if form[0] == "=":
                value = _number(form[2])
                agrees = values.setdefault(self.atom(form[1], {}, "function"), value) == value
            else:
                positive = form[0] != "not"
                agrees = truth.setdefault(self.atom(form if positive else form[1], {}), positive) == positive
            if not agrees:
                raise mistake(form[0], "this contradicts an earlier entry of :init. Remove one of them.")
        metric = _section(self.instance, ":metric")
        if metric not in ([], ["minimize", ["total-cost"]], ["minimize", "total-cost"]):
            raise mistake(metric[0], "the only metric supported is (:metric minimize (total-cost)).")
        goal = self.formula(_section(self.instance, ":goal")[0], {})
        initial = {atom: None for atom, holds in truth.items() if holds}
        return Problem(self.objects, actions, initial, values, goal, bool(metric), self.tested)


def _is_term(term: Form | Word) -> bool:
    return isinstance(term, Word) and not term[0].isdigit()
