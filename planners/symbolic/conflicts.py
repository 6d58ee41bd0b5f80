"""Proves a goal unsolvable when two of its facts can never hold together (h², Haslum and Geffner, 2000).

Search alone would have to visit every state to learn that a block cannot be on two others.
"""

import itertools

import numpy as np

from demoforge.planners.symbolic.states import unpack
from demoforge.planners.symbolic.tables import Lists, Tables

_MAX_FACTS = 5000
_MAX_VISITS = 100_000
"""Visits to an action or a fact. Past either limit, nothing is proven."""


def _items(lists: Lists, first: int, end: int) -> np.ndarray:
    return lists.items[lists.start[first] : lists.start[end]]


def goal_conflicts(tables: Tables, start: np.ndarray) -> bool:
    """True only if there is no plan. Disjunctions and the conditions of effects are taken as met."""
    facts, actions = len(tables.is_atom), len(tables.first_rule) - 1
    if facts > _MAX_FACTS:
        return False
    holds = np.empty(facts, np.bool_)
    unpack(tables, start, holds)
    together = np.outer(holds, holds)
    opposite = np.arange(facts)
    opposite[tables.negations] = tables.negations[:, ::-1]
    tracked = tables.is_atom | (opposite != np.arange(facts))

    def beside(rule: int) -> np.ndarray | None:
        """Which facts may hold along with the rule's conditions, or None if those cannot hold yet."""
        conditions = _items(tables.conditions, rule, rule + 1)
        conditions = conditions[tracked[conditions]]
        others: np.ndarray = together[conditions].all(axis=0) & together[tables.always]
        return others if others[conditions].all() else None

    for _ in range(_MAX_VISITS // (actions + facts)):
        known = np.count_nonzero(together)
        for first, end in itertools.pairwise(tables.first_rule):
            if (others := beside(first)) is not None:
                plain, added = _items(tables.adds, first, first + 1), _items(tables.adds, first, end)
                others[_items(tables.deletes, first, first + 1)] = False
                others[opposite[plain[tables.is_atom[plain]]]] = False
                others[added] = True
                together[added] |= others
                together[:, added] |= others[:, None]
        if any(beside(int(rule)) is not None for rule in _items(tables.writers, tables.goal, tables.goal + 1)):
            return False
        if np.count_nonzero(together) == known:
            return True
    return False
