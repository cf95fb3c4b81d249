"""The table of the methods."""

from collections.abc import Callable
from typing import NamedTuple

from extractor.querying.fidelity import Fidelity
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.routes.auto import by_choice, tied_to_limit
from extractor.routes.hardened import for_hardening, hardened
from extractor.routes.limit import by_limit
from extractor.routes.observed import by_observing
from extractor.routes.repaired import for_repairing, repaired


class Method(NamedTuple):
    """`find` gives the machine. `refine` keeps it, and comes after the verdicts because it can take far longer."""

    find: Callable[[Task], Answer]
    refine: Callable[[Task, Answer, Fidelity], Answer] | None = None
    refining: str = ""  # what a report calls that stage


METHODS = {
    "auto": Method(by_choice, tied_to_limit, "proving or hardening the limit"),
    "limit": Method(by_limit),
    "observed": Method(by_observing),
    "hardened": Method(for_hardening, hardened, "hardening"),
    "repaired": Method(for_repairing, repaired, "repairing"),
}
