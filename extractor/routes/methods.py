"""The table of the methods."""

from collections.abc import Callable
from typing import NamedTuple

from extractor.errors import InputError
from extractor.learning.cells import has_cells
from extractor.querying.fidelity import Fidelity
from extractor.querying.task import Task
from extractor.routes.answer import Answer
from extractor.routes.auto import by_choice, tied_to_limit
from extractor.routes.fitted import by_fitting
from extractor.routes.hardened import for_hardening, hardened
from extractor.routes.limit import by_limit
from extractor.routes.observed import by_observing
from extractor.routes.repaired import for_repairing, repaired


class Method(NamedTuple):
    """`find` gives the machine. `refine` keeps it, and comes after the verdicts because it can take far longer."""

    find: Callable[[Task], Answer]
    refine: Callable[[Task, Answer, Fidelity], Answer] | None = None
    refining: str = ""  # what a report calls that stage
    may_wait: Callable[[Answer], bool] = lambda answer: True  # whether refining can be left until a verdict is read


METHODS = {
    "auto": Method(
        by_choice, tied_to_limit, "proving or hardening the limit", lambda answer: has_cells(answer.machine)
    ),
    "limit": Method(by_limit),
    "observed": Method(by_observing),
    "fitted": Method(by_fitting),
    "hardened": Method(for_hardening, hardened, "hardening", lambda answer: False),
    "repaired": Method(for_repairing, repaired, "repairing", lambda answer: False),
}


def method_for(task: Task, name: str, certify: bool) -> Method:
    """A given size, and probabilities, can only be fitted."""
    has_probabilities = task.head.kind == "probabilities"
    if has_probabilities and certify:
        raise InputError("Probabilities cannot be certified. To prove which tokens are allowed, use --head next.")
    if not (has_probabilities or task.states):
        return METHODS[name]
    if name not in ("auto", "observed", "fitted"):
        asked = "--head probabilities" if has_probabilities else "--states"
        raise InputError(f"With {asked} the machine is fitted to the network. Leave out that, or --method {name}.")
    return METHODS["fitted"]
