"""Describes a machine's transition monoid: the maps of its states that words give, the empty word among them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from extractor.errors import TimedOut, TooLarge
from extractor.verifying.effort import Effort
from extractor.verifying.groups import Group, identify, show_count
from extractor.verifying.permutations import Permutations
from extractor.verifying.semigroup import Semigroup, side_by_side
from extractor.words import Word, show_word, word_over

LISTING_COST = 4  # in products: to find a map, to store it, and to look at it afterwards
LISTING_SHARE = 0.6  # of the time that is left, so that what has been listed can still be looked at
PARTIAL_DIVISOR = 10  # part of a list seldom shows much, so its subgroups get less work


@dataclass(frozen=True)
class Monoid:
    """A value that is not known is None, and `unfinished` then says why."""

    size: int | None
    is_group: bool
    aperiodic: bool | None
    commutative: bool | None
    solvable: bool | None
    group: Group | None  # the monoid itself, if it is a group
    subgroups: tuple[Group, ...] | None  # the maximal ones that are not trivial, the largest first, and each name once
    cycle: Word | None  # a shortest word whose repeats go round a cycle of states
    unfinished: str | None

    def rows(self) -> list[tuple[str, str]]:
        what = str(self.group or ("a group" if self.is_group else "no group"))
        if self.size and not (self.group and self.group.name is None):
            what += f", with {show_count(self.size)} element{'s' * (self.size > 1)}"
        facts = {"aperiodic": self.aperiodic, "commutative": self.commutative, "solvable": self.solvable}
        known = ", ".join(name if holds else f"not {name}" for name, holds in facts.items() if holds is not None)
        rows = [("monoid", f"{what}: {known}" if known else what)]
        if self.subgroups and not self.is_group:
            rows.append(("subgroups", ", ".join(group.name or str(group) for group in self.subgroups)))
        if self.cycle and not self.is_group:
            rows.append(("cycle", show_word(self.cycle)))
        if self.unfinished:
            unknown = [f"whether it is {name}" for name, holds in facts.items() if holds is None]
            if self.subgroups is None:
                unknown.insert(0, "its name" if self.is_group else "its subgroups")
            if self.size is None:
                unknown.insert(0, "its size")
            rows.append(("not known", f"{', '.join(unknown)}. {self.unfinished}"))
        if self.architectures:
            rows.append(("networks", self.architectures))
        return rows

    @property
    def architectures(self) -> str:
        """What follows for them. docs/classify.md has the sources."""
        if self.solvable is False:
            return (
                "Unless TC0 = NC1, no transformer, S4 or Mamba of fixed depth and logarithmic precision holds it at "
                "all lengths (Merrill et al. 2024)."
            )
        said = []
        if self.solvable:
            said.append("For each length a transformer holds it, at a depth that does not grow (Liu et al. 2023).")
        if self.aperiodic is not None:
            said.append(
                f"In finite precision, {'a' if self.aperiodic else 'no'} state-space model with non-negative gates "
                "holds it at all lengths (Sarrof et al. 2024)."
            )
        return " ".join(said)


def describe(semigroup: Semigroup, alphabet: Sequence[str], work: int, aperiodic: bool | None = None) -> Monoid:
    """As much as can be found in time, with so much `work` for each stage. `aperiodic` is for a caller that knows."""
    tokens, n = semigroup.columns, semigroup.n_states
    is_group = bool((_images(tokens)).all())
    size = commutative = solvable = group = None
    subgroups: tuple[Group, ...] | None = None
    cycle: Word | None = None
    causes: list[str] = []

    @contextmanager
    def stage(work: int = work, share_of_time: float = 1) -> Iterator[Effort]:
        """One that does not finish leaves its values as they were."""
        try:
            yield Effort(work, semigroup.budget.part(share_of_time))
        except TimedOut as error:
            causes.append(str(error))
        except TooLarge:
            causes.append("It is too large to work out in full.")

    if is_group:
        cycle = next(((token,) for token, column in zip(alphabet, tokens) if (column != np.arange(n)).any()), None)
        aperiodic = cycle is None
        with stage() as effort:
            group = identify(tokens, effort)
            size, solvable, subgroups = group.order, group.solvable, () if aperiodic else (group,)
            commutative = group.family in ("trivial", "cyclic", "product of cyclic groups")
    if commutative is None:
        with stage() as effort:
            commutative = Permutations(n, effort).commute(*{token.tobytes(): token for token in tokens}.values())
    if not is_group:
        with stage(share_of_time=LISTING_SHARE) as effort:
            while not semigroup.is_whole:
                effort.spend(n, LISTING_COST * len(tokens))
                semigroup.grow()
            size = len(semigroup) + 1 - bool(_images(tokens).all(1).any())  # a permutation's power is the identity
    if not is_group and not aperiodic:
        with stage():
            if symbols := semigroup.first_cycle():
                cycle, aperiodic = word_over((alphabet[symbol] for symbol in symbols), alphabet), False
            elif size:
                aperiodic = True
    if not is_group and aperiodic is False:
        with stage(work if size else work // PARTIAL_DIVISOR) as effort:
            found: list[Group] = []
            for generators in _subgroup_generators(semigroup):
                # From part of the list these are parts of the maximal subgroups, so they cannot show it solvable.
                found.append(identify(generators, effort))
                if not found[-1].solvable:
                    solvable = False
                    if size is None:
                        break
            if size:
                subgroups = tuple(sorted(dict.fromkeys(found), key=lambda group: -group.order))
                solvable = all(group.solvable for group in found)
    if aperiodic:
        subgroups = ()
    if aperiodic or commutative:
        solvable = True
    is_known = None not in (size, aperiodic, commutative, solvable, subgroups)
    unfinished = None if is_known else causes[-1]
    return Monoid(size, is_group, aperiodic, commutative, solvable, group, subgroups, cycle, unfinished)


def _images(maps: np.ndarray) -> np.ndarray:
    """For each row, which states it leads to."""
    reached = np.zeros(maps.size, dtype=bool)
    reached[side_by_side(maps)] = True
    return reached.reshape(maps.shape)


def _subgroup_generators(semigroup: Semigroup) -> Iterator[np.ndarray]:
    """A map is in a subgroup if it permutes its own image, and the maximal subgroups with one image are all alike.

    For each image, the largest first, this gives the permutations of it that are listed, if any is not the identity.
    """
    by_image: dict[bytes, list[np.ndarray]] = {}
    for maps in semigroup.batches():
        squares, images = maps.take(side_by_side(maps)).reshape(maps.shape), _images(maps)
        permutes = (_images(squares) == images).all(1) & (squares != maps).any(1)
        for element, image in zip(maps[permutes], images[permutes]):
            by_image.setdefault(image.tobytes(), []).append(element)
    seen: set[frozenset[bytes]] = set()
    for key in sorted(by_image, key=lambda key: -key.count(1)):
        semigroup.budget.tick("finding the subgroups of the monoid")
        states = np.flatnonzero(np.frombuffer(key, bool))
        permutations = np.searchsorted(states, np.stack(by_image[key])[:, states])
        distinct = {row.tobytes(): row for row in permutations}
        if frozenset(distinct) not in seen:
            seen.add(frozenset(distinct))
            yield np.stack(list(distinct.values()))
