"""How clean a planner's episode was."""

import itertools

import numpy as np

from demoforge.episodes.episode import Episode


def grasped_first_try(episode: Episode) -> bool:
    picks = [skill.action for skill in episode.skills if skill.action.startswith("(pick ")]
    return all(first != second for first, second in itertools.pairwise(picks))


def unintended_contacts(episode: Episode, pairs: list[tuple[str, str]], contacts: np.ndarray) -> set[tuple[str, str]]:
    """The pairs that touched though no skill meant them to, given `contacts` (T, pairs) after each step.

    The arm may touch the object that it last set out to pick, and that object whatever it is put on or in. Objects
    that touch at the first step may go on touching.
    """
    touched, found = contacts.any(axis=0), set()
    starts = [skill.start for skill in episode.skills]
    for column in np.flatnonzero(touched).tolist():
        first, second = pair = pairs[column]
        meant = np.full(len(contacts), contacts[0, column] and not first.startswith("arm"))
        for skill, start in zip(episode.skills, starts, strict=True):
            name, *bodies = skill.action.strip("()").split()
            if first == "arm0" and bodies and name != "reach":
                meant[start:] = second == bodies[0]
            elif name.startswith("place") and {first, second} == set(bodies):
                meant[start:] = True
        if (contacts[:, column] & ~meant).any():
            found.add(pair)
    return found
