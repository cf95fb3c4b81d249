"""What `compare` returns: a verdict that can also show where the two sides part."""

from __future__ import annotations

import html
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from extractor.display.pictures import Picture, picture_or_hint
from extractor.display.tables import as_html, as_text
from extractor.display.two_machines import Panel, two_machines
from extractor.errors import DIFFERENT, InputError, TooLarge
from extractor.experiments.comparing.contest import PLACES, Contest
from extractor.files import PathLike, write_atomically
from extractor.labels import label_to_json, show_output
from extractor.machines import Machine
from extractor.targets.labelled_words import LabelledWords
from extractor.verifying.parting import Parting, Share, Witness
from extractor.verifying.verdict import Verdict, from_length
from extractor.words import Word, parse_word, show_word, word_over

UNCROWDED = 8  # states, up to which the edges to a dead state are drawn
PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>extractor: {title}</title>
<style>
:root {{ color-scheme: light dark; }}
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem; }}
table {{ border-collapse: collapse; width: 100%; margin-top: 1rem; }}
th, td {{ padding: 0.3rem 0.8rem 0.3rem 0; border-top: 1px solid #8884; }}
h1, td {{ overflow-wrap: anywhere; }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Verdict):
    """Its own fields are the verdict on the two machines. The rest costs nothing until it is read or shown."""

    _contest: Contest = field(kw_only=True)

    @classmethod
    def of(cls, contest: Contest) -> Comparison:
        evidence = contest.verdict.evidence
        if contest.of_models and contest.verdict.status == "equal":
            evidence += " That proves nothing of a network."
        for name, result in zip(contest.names, contest.results):
            if result is not None and _is_unexplained(result):
                evidence += f" The machine of {name} does not explain its network."
        return cls(**vars(replace(contest.verdict, evidence=evidence)), _contest=contest)

    @property
    def of_models(self) -> bool:
        """Whether a side was given as a checkpoint, a module or a state dict."""
        return self._contest.of_models

    @property
    def results(self) -> tuple[Any, ...]:
        """The result of each side, or None for one that has no network."""
        return tuple(self._contest.results)

    @property
    def witnesses(self) -> tuple[Word, ...]:
        """A few of the shortest words on which the machines differ."""
        return tuple(witness.word for witness in self._contest.machines.witnesses)

    @property
    def by_length(self) -> Mapping[int, Share]:
        """How many words of each length the machines differ on."""
        return self._contest.machines.by_length

    @property
    def networks(self) -> Verdict | None:
        """On the networks themselves, tested on words. None where there is none, or its outputs are probabilities."""
        return self._contest.networks[0] if self._contest.networks else None

    @property
    def network_witnesses(self) -> tuple[Word, ...]:
        """Each was run alone on the modules."""
        return tuple(witness.word for witness in self._of_networks.witnesses)

    @property
    def networks_by_length(self) -> Mapping[int, Share]:
        return self._of_networks.by_length

    @property
    def exit_status(self) -> int:
        """As in an extraction, networks count up to the length to which they are believed. Later drift does not."""
        results = [result for result in self.results if result is not None]
        word = None if self.networks is None else self.networks.witness
        if word is not None and len(word) <= min(result.max_length for result in results):
            return DIFFERENT
        if any(result.cut_short or _is_unexplained(result) for result in results):
            return TooLarge.exit_status
        return DIFFERENT if self.status == "different" else 0

    def rows(self) -> list[tuple[str, str]]:
        """The report, as headings and texts."""
        contest, has_networks = self._contest, any(result is not None for result in self.results)
        rows = [("machines" if has_networks else "verdict", str(self)), ("proof", self.proof)]
        if self.networks is not None:
            rows.append(("networks", str(self.networks)))
        elif has_networks:
            rows.append(("networks", "not tested, as their outputs are probabilities"))
        rows += [("first", self._described(0)), ("second", self._described(1))]
        rows.append(("compared on", f"the {from_length(contest.pair.min_length)}" if contest.pair.min_length else ""))
        if self.status == "different":
            rows.append(("machines part on", _listed(contest.machines.witnesses)))
            rows.append(("machines by length", _by_length(contest.machines)))
        if self.networks is not None and self.networks.status == "different":
            alike = self.status == "different" and self._of_networks.witnesses == contest.machines.witnesses
            rows.append(("networks part on", "the same words" if alike else _listed(self._of_networks.witnesses)))
            rows.append(("networks by length", _by_length(self._of_networks)))
        return [row for row in rows if row[1]]

    def to_dict(self, details: bool | None = None) -> dict[str, Any]:
        """A verdict's fields. With `details`, which is the default for models, also where the sides part."""
        report = super().to_dict()
        if not (self.of_models if details is None else details):
            return report
        sides = [
            {
                "name": name,
                "machine": language.summary() if isinstance(language, Machine) else None,
                "explained": None if result is None else result.explained,
            }
            for name, language, result in zip(self._contest.names, self._contest.pair.languages, self.results)
        ]
        networks = None if self.networks is None else self.networks.to_dict() | _as_json(self._of_networks)
        report |= {"min_length": self._contest.pair.min_length, "sides": sides}
        return report | _as_json(self._contest.machines) | {"networks": networks}

    def draw(self, hide_dead: bool | None = None, word: Any = None) -> Picture:
        """The two machines, with the path of `word` in each: by default, of the witness."""
        alphabet = self._contest.pair.alphabet
        if word is None:
            word = self.witness
        else:
            word = parse_word(word, alphabet) if isinstance(word, str) else word_over(word, alphabet)
        caption = ["The two machines are proved equal." if self.status == "equal" else "No difference was found."]
        if self.status == "equal" and any(result is not None for result in self.results):
            caption[0] += " That proves nothing of a network."
        if self.status == "different":
            caption = ["The two differ."]
        if word is not None:
            caption[0] += f" Bold: the path of {show_word(word, 30)}, which ends in orange."
        return two_machines([self._panel(side, hide_dead, word) for side in (0, 1)], caption)

    def save(self, path: PathLike) -> None:
        """The picture as .svg, .png, .pdf or .dot, or the picture and the report as .html."""
        ending = Path(path).suffix.lower()
        if ending == ".html":
            title = html.escape(" against ".join(self._contest.names))
            write_atomically(path, PAGE.format(title=title, body=self._repr_html_()))
        elif ending in (".svg", ".png", ".pdf", ".dot", ".gv"):
            self.draw().save(path)
        else:
            raise InputError(f"{path}: end the name in .svg, .png, .pdf, .dot or .html.")

    def _repr_html_(self) -> str:
        return picture_or_hint(self) + as_html(self.rows())

    def __repr__(self) -> str:
        return as_text(self.rows()) if self.of_models else repr(self._verdict)

    def __eq__(self, other: object) -> bool:
        return self._verdict == (other._verdict if isinstance(other, Comparison) else other)

    def __hash__(self) -> int:
        return hash(self._verdict)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as the verdict alone, since a predicate or a module may not be."""
        return Verdict, tuple(vars(self._verdict).values())

    @property
    def _verdict(self) -> Verdict:
        return Verdict(**{own.name: getattr(self, own.name) for own in fields(Verdict)})

    @property
    def _of_networks(self) -> Parting:
        return self._contest.networks[1] if self._contest.networks else Parting((), {})

    def _described(self, side: int) -> str:
        name, language, result = self._contest.names[side], self._contest.pair.languages[side], self.results[side]
        text = _summary(language) if name in PLACES else f"{name}: {_summary(language)}"
        if result is None:
            return text
        if _is_unexplained(result):
            text += ", which does not explain the network"
        elif result.certified is not None and result.certified.status == "equal":
            text += ", which the network is proved to be"
        elif result.explained:
            text += f", which explains the network up to length {result.max_length:,}"
            if (fault := result.faults.shortest) is not None:
                is_late = len(fault) > result.max_length
                text += f"{'. The first fault found has' if is_late else ', but for slips from'} length {len(fault):,}"
        return "\n".join([text, *(f"Cut short: {stage}" for stage in result.cut_short)])

    def _panel(self, side: int, hide_dead: bool | None, word: Word | None) -> Panel:
        machine, result = self._contest.pair.languages[side], self.results[side]
        heading = [_tail(self._contest.names[side]), _summary(machine)]
        if result is not None and _is_unexplained(result):
            heading[1] += ", which does not explain the network"
        if not isinstance(machine, Machine) or not machine.is_listed:
            return Panel(heading, None, [], False)
        path = []
        if word is not None:
            steps = machine.trace(tuple(itertools.takewhile(machine.alphabet.__contains__, word)))
            path = [machine.state_of(config) for _, config, _ in steps]
            said = show_output(steps[-1][2])
            if len(steps) <= len(word):
                said = f"{show_output(machine.refusal)}, as it has no token {show_word((word[len(steps) - 1],))}"
            heading.append(f"On {show_word(word, 30)}: {said}")
        if hide_dead is None:
            hide_dead = not machine.is_finite or machine.n_states > UNCROWDED
        return Panel(heading, machine.drawn_sketch, path, hide_dead)


def _is_unexplained(result: Any) -> bool:
    """A probabilistic machine is only ever near its network, and says how near."""
    return not result.explained and result.machine.kind != "probabilistic"


def _summary(language: Any) -> str:
    if isinstance(language, Machine):
        return language.summary()
    return "labelled words" if isinstance(language, LabelledWords) else "a predicate"


def _tail(name: str, most: int = 60) -> str:
    """The paths of two checkpoints differ at their ends."""
    return name if len(name) <= most else "…" + name[1 - most :]


def _listed(witnesses: tuple[Witness, ...]) -> str:
    return "\n".join(f"{show_word(word)}: {show_output(a)} against {show_output(b)}" for word, (a, b) in witnesses)


def _by_length(parting: Parting) -> str:
    """At the length of the first witness, at powers of two from there, and at the last. The sides may differ at odd
    lengths only, so a length that shows no difference gives way to the one before it."""
    shares, known = parting.by_length, {len(witness.word) for witness in parting.witnesses}
    first = min(known, default=0)
    shown = [n for n in shares if n in (first, max(shares)) or (n > first and n.bit_count() == 1)]
    differing = {n for n in shares if shares[n].differing} | known
    lines = []
    for n in dict.fromkeys(n - 1 if n not in differing and n - 1 in differing & shares.keys() else n for n in shown):
        missed = ", but a witness has this length" if n in known and not shares[n].differing else ""
        lines.append(f"{n}: they differ on {shares[n]}{missed}")
    return "\n".join(lines)


def _as_json(parting: Parting) -> dict[str, Any]:
    witnesses = [{"word": list(word), "outputs": list(map(label_to_json, said))} for word, said in parting.witnesses]
    by_length = {str(n): vars(share) | {"share": share.share} for n, share in parting.by_length.items()}
    return {"witnesses": witnesses, "by_length": by_length}
