"""The method "limit": the machine that the network becomes as its weights grow without bound."""

from dataclasses import replace

from extractor.errors import TimedOut, TooLarge
from extractor.learning.reduction import reduce_limit
from extractor.machines import ExactCounterMachine
from extractor.querying.agreement import measure_agreement
from extractor.querying.fidelity import measure_fidelity, verdict_words
from extractor.querying.limit_machine import exact_limit
from extractor.querying.task import Task
from extractor.routes.answer import Answer, believed_length
from extractor.words import counted, show_word


def by_limit(task: Task) -> Answer:
    length = believed_length(task, task.first_length)
    try:
        machine = exact_limit(task, task.network.graph)
    except TimedOut:
        raise
    except TooLarge as error:
        witness = measure_fidelity(task, verdict_words(task, None, length)).witness
        if witness is None:
            raise
        raise TooLarge(f"{error} This limit is not the network: they part on {show_word(witness)}.") from None
    answer = Answer(machine, "limit", "every state that the limit can reach was listed, with exact signs.", length)
    if isinstance(machine, ExactCounterMachine):
        answer = replace(answer, reason="the limit has unbounded cells, and no small machine was found for it.")
        with task.budget.attempt("reducing the limit"):
            if reduced := reduce_limit(task, machine):
                reason = f"the limit has {counted(machine.n_counters, 'cell')} that can count, and was reduced."
                answer = Answer(reduced[0], "limit", reason, length, machine_vs_limit=reduced[1])
    agreement = None
    with task.budget.attempt("testing whether the machine explains the network"):
        agreement = measure_agreement(task, answer.machine, task.first_length)
    return replace(answer, explained=agreement is not None and agreement.high, agreement=agreement)
