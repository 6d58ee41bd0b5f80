"""Replaces variables by objects, and turns conditions into numbered facts and rules.

A fact is an atom, the negation of an atom, or a disjunction. A rule makes facts true once all of its conditions are.
Giving each disjunction a fact of its own keeps nested quantifiers from multiplying out.
"""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from demoforge.planners.symbolic.model import Action, Atom, Formula, Junction, Literal, Problem, Variables, spell
from demoforge.sim.errors import DemoforgeError

MAX_WORK = 5_000_000
"""The most combinations of objects and literals that grounding looks at, which bounds its time and memory."""
_ACTION_WORK = 5
"""What keeping a ground action counts for."""

Binding = dict[str, str]


class Negation(NamedTuple):
    """The key of the fact that an atom is false."""

    atom: int


class Rule(NamedTuple):
    conditions: tuple[int, ...]
    adds: list[int]
    deletes: list[int]


class GroundAction(NamedTuple):
    name: str
    cost: Fraction
    rules: list[Rule]
    """The precondition with the plain effects, then a rule for each condition that has effects."""


def _substitute(atom: Atom, binding: Binding) -> Atom:
    return tuple([binding.get(term, term) for term in atom])


def _required(formula: Formula) -> Iterator[Atom]:
    """Atoms without which the formula cannot hold."""
    if isinstance(formula, Literal):
        if formula.positive and formula.atom[0] != "=":
            yield formula.atom
    elif formula.needs_all and not formula.variables:
        for part in formula.parts:
            yield from _required(part)


class Grounding:
    """The ground actions of a problem that the initial state can lead to or, with `any_state`, that any state can."""

    def __init__(self, problem: Problem, any_state: bool) -> None:
        self.problem = problem
        self.changeable = {effect.literal.atom[0] for action in problem.actions for effect in action.effects}
        self.free = self.changeable if any_state else set()
        """The predicates whose atoms may be true without being in `possible`."""
        self.possible = dict(problem.initial)
        self.facts: dict[Hashable, int] = {}
        self.derivations: list[Rule] = []
        """The rules for disjunctions and the goal. Each comes after those that it depends on."""
        self.actions: list[GroundAction] = []
        self._work = 0
        self._pending = deque(self.possible)
        self._index: dict[tuple[str, int, str], list[Atom]] = defaultdict(list)
        self._subject = "the goal"
        goal = self._conditions(problem.goal, {})
        self.goal = self._derive([] if goal is None else [goal])
        self._explore()

    def _spend(self, work: int = 1) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise DemoforgeError(
                f"The problem is too large: grounding reached its limit of {MAX_WORK:,} steps in {self._subject}. "
                "Use fewer objects, narrower types, or actions with fewer variables."
            )

    def _fact(self, key: Hashable) -> int:
        return self.facts.setdefault(key, len(self.facts))

    def _explore(self) -> None:
        """Find the actions, as each atom that becomes possible completes some of their preconditions."""
        triggers: dict[str | Atom, list[tuple[Action, Atom, list[Atom]]]] = defaultdict(list)
        seen: set[Atom] = set()

        def complete(action: Action, patterns: list[Atom], partial: Binding) -> None:
            self._subject = f'the action "{action.name}"'
            for binding in self._join(action.parameters, patterns, partial):
                if (call := _substitute((action.name, *action.parameters), binding)) not in seen:
                    seen.add(call)
                    self._instantiate(action, spell((action.name, *call[1:])), binding)

        for action in self.problem.actions:
            patterns = [atom for atom in _required(action.precondition) if atom[0] not in self.free]
            for pattern in patterns:
                is_open = any(term in action.parameters for term in pattern)
                triggers[pattern[0] if is_open else pattern].append((action, pattern, patterns))
            if not patterns:
                complete(action, [], {})
        while self._pending:
            atom = self._pending.popleft()
            for position, term in enumerate(atom):
                self._index[atom[0], position, term].append(atom)
            for action, pattern, patterns in triggers[atom[0]] + triggers.get(atom, []):
                if (partial := self._match(action.parameters, pattern, atom, {})) is not None:
                    complete(action, patterns, partial)

    def _match(self, parameters: Variables, pattern: Atom, atom: Atom, binding: Binding) -> Binding | None:
        """The binding, extended so that the pattern becomes the atom."""
        self._spend()
        binding = dict(binding)
        for term, value in zip(pattern, atom, strict=True):
            if term in parameters:
                if binding.setdefault(term, value) != value or value not in parameters[term]:
                    return None
            elif term != value:
                return None
        return binding

    def _join(self, parameters: Variables, patterns: list[Atom], binding: Binding) -> Iterator[Binding]:
        """Every completion of the binding under which all patterns are possible."""
        self._spend(len(patterns))
        unbound = []
        for pattern in patterns:
            atom = _substitute(pattern, binding)
            known = [(atom[0], position, term) for position, term in enumerate(atom) if term[0] != "?"]
            if len(known) < len(atom):
                unbound.append((min((self._index.get(key, []) for key in known), key=len), pattern))
            elif atom not in self.possible:
                return
        if not unbound:
            rest = {name: objects for name, objects in parameters.items() if name not in binding}
            self._spend(math.prod(map(len, rest.values())))  # In advance, to refuse a hopeless action at once.
            yield from self._extend(binding, rest)
            return
        candidates, narrowest = min(unbound, key=lambda entry: len(entry[0]))
        others = [pattern for _, pattern in unbound if pattern is not narrowest]
        for atom in candidates:
            if (extended := self._match(parameters, narrowest, atom, binding)) is not None:
                yield from self._join(parameters, others, extended)

    def _extend(self, binding: Binding, variables: Variables) -> Iterator[Binding]:
        for values in itertools.product(*variables.values()):
            self._spend(1 + len(values) // 4)
            yield binding | dict(zip(variables, values, strict=True)) if values else binding

    def _conditions(self, formula: Formula, binding: Binding) -> tuple[int, ...] | None:
        """The facts that together say the same as the formula, or None if it can never hold."""
        self._spend()
        if isinstance(formula, Literal):
            atom = _substitute(formula.atom, binding)
            if atom[0] in self.changeable:
                fact = self._fact(atom)
                return (fact if formula.positive else self._fact(Negation(fact)),)
            holds = atom[1] == atom[2] if atom[0] == "=" else atom in self.possible
            return () if holds == formula.positive else None
        parts = []
        for inner in self._extend(binding, formula.variables):
            for part in formula.parts:
                conditions = self._conditions(part, inner)
                if conditions == (None if formula.needs_all else ()):
                    return conditions
                if conditions is not None:
                    parts.append(conditions)
        if formula.needs_all or len(parts) == 1:
            return tuple(dict.fromkeys(itertools.chain(*parts)))
        return (self._derive(parts),) if parts else None

    def _derive(self, alternatives: list[tuple[int, ...]]) -> int:
        """The fact that holds when all facts of any one alternative do."""
        if (key := frozenset(alternatives)) not in self.facts:
            fact = self._fact(key)
            self.derivations += [Rule(conditions, [fact], []) for conditions in alternatives]
        return self.facts[key]

    def _instantiate(self, action: Action, name: str, binding: Binding) -> None:
        precondition = self._conditions(action.precondition, binding)
        cost = self._cost(action, binding)
        if precondition is None or cost is None:
            return
        self._spend(_ACTION_WORK)
        rules: dict[tuple[int, ...], Rule] = {(): Rule(precondition, [], [])}
        for literal, formulas, variables in action.effects:
            for inner in self._extend(binding, variables):
                conditions = self._conditions(Junction(True, formulas, {}), inner) if formulas else ()
                if conditions is None:
                    continue
                if conditions not in rules:
                    self._spend(len(precondition))
                    rules[conditions] = Rule(tuple(dict.fromkeys(precondition + conditions)), [], [])
                atom = _substitute(literal.atom, inner)
                (rules[conditions].adds if literal.positive else rules[conditions].deletes).append(self._fact(atom))
                if literal.positive and atom not in self.possible:
                    self.possible[atom] = None
                    self._pending.append(atom)
        self.actions.append(GroundAction(name, cost, list(rules.values())))

    def _cost(self, action: Action, binding: Binding) -> Fraction | None:
        """None where a function has no value, which in PDDL rules the action out."""
        if not self.problem.has_metric:
            return Fraction(1)
        total = Fraction(0)
        for term in action.costs:
            amount = self.problem.values.get(_substitute(term, binding)) if isinstance(term, tuple) else term
            if amount is None:
                return None
            total += amount
        return total
