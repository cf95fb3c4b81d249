"""A result as one page that needs nothing else."""

from __future__ import annotations

import base64
import html
import json
import platform
from functools import partial
from importlib import metadata, resources
from string import Template
from typing import TYPE_CHECKING, Any

from extractor import plots
from extractor.display.charts import plotted
from extractor.display.pictures import EXTRA, installed, picture_or_hint
from extractor.display.tables import as_html
from extractor.errors import ExtractorError
from extractor.labels import show_output
from extractor.machines.base import Machine
from extractor.machines.counter import CounterMachine
from extractor.machines.counter_guards import Guard
from extractor.machines.finite import FiniteMachine
from extractor.machines.pushdown import PushdownMachine, stack_symbol
from extractor.version import __version__

if TYPE_CHECKING:
    from extractor.result import Result

MOST_TRANSITIONS = 400_000
PLOTS = (plots.hidden_states, plots.cells, plots.saturation, plots.agreement_by_length, plots.agreement_by_scale)


def html_report(result: Result) -> str:
    versions = [f"extractor {__version__}", *(f"{name} {metadata.version(name)}" for name in ("torch", "numpy"))]
    facts = [("versions", ", ".join([*versions, f"Python {platform.python_version()}"])), ("seed", str(result.seed))]
    facts.append(("lengths", f"the network is believed from length {result.min_length} to {result.max_length}"))
    files = resources.files("extractor.display")
    return Template(files.joinpath("report.html").read_text("utf-8")).substitute(
        title=html.escape(result.machine.summary()),
        picture=picture_or_hint(result.machine),
        verdicts=as_html(result.rows()),
        plots=_plots(result) if installed("matplotlib") else f"<p>For plots: {html.escape(EXTRA)}</p>",
        facts=as_html(facts),
        machine=json.dumps(_tables(result.machine)).replace("<", "\\u003c"),
        script=files.joinpath("report.js").read_text("utf-8"),
    )


def _plots(result: Result) -> str:
    images = []
    for plot in PLOTS:
        try:
            svg = base64.b64encode(plotted(partial(plot, result), "svg")).decode()
        except ExtractorError:  # this kind of network or machine has no such plot
            continue
        images.append(f'<img alt="{html.escape(plot.__doc__ or "")}" src="data:image/svg+xml;base64,{svg}">')
    return "\n".join(images)


def _tables(machine: Machine) -> dict[str, Any] | None:
    """What report.js steps through. None for a machine that it cannot."""

    def tests(guard: Guard) -> list[Any]:
        return [[test.weights, test.relation, test.bound] for test in guard]

    if machine.n_states * len(machine.alphabet) > MOST_TRANSITIONS:
        return None
    if isinstance(machine, FiniteMachine):
        outputs = list(map(show_output, machine.outputs(range(machine.n_states))))
        tables: dict[str, Any] = {"kind": "finite", "next": machine.transitions.tolist(), "outputs": outputs}
    elif isinstance(machine, CounterMachine):
        tables = {"kind": "counter", "counters": machine.counters, "states": machine.states}
        tables["next"] = [
            [[[tests(e.guard), [[u.keeps, u.amount] for u in e.updates], e.target] for e in edges] for edges in row]
            for row in machine.edges
        ]
        tables["outputs"] = [
            [[tests(guard), show_output(label)] for guard, label in cases] for cases in machine.readout
        ]
    elif isinstance(machine, PushdownMachine):
        tables = {"kind": "pushdown", "next": {f"{q},{top}": row for (q, top), row in machine.moves.items()}}
        tables["outputs"] = {f"{q},{top}": show_output(label) for (q, top), label in machine.readout.items()}
        tables["symbols"] = {top: stack_symbol(top) for _, top in machine.moves}
    else:
        return None
    return {"alphabet": machine.alphabet, **tables}
