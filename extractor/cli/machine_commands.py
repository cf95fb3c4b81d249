"""The commands that need no model, and so no torch."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from extractor.cli import flags as f
from extractor.cli.console import handled, show_json, show_rows
from extractor.errors import InputError

Language = Annotated[str, typer.Argument(help="A machine's file, a built-in name or a regex.", show_default=False)]


def compare(
    a: Language,
    b: Language,
    alphabet: Annotated[str | None, typer.Option(help="More tokens, for regexes.", metavar="TOKENS")] = None,
    as_json: f.Json = False,
    min_length: f.MinLength = None,
    seed: f.Seed = 0,
    max_states: f.MaxStates = None,
    timeout: f.Timeout = None,
) -> None:
    """Compare two machines or targets. A difference comes with a shortest witness."""
    with handled():
        from extractor.comparing import compare

        verdict = compare(
            a, b, alphabet=alphabet, min_length=min_length, seed=seed, max_states=max_states, timeout=timeout
        )
        if as_json:
            show_json(verdict.to_dict())
        else:
            print(f"{verdict}\n{verdict.proof}".strip())
        raise typer.Exit(int(verdict.status == "different"))


def run(
    machine: Language,
    words: Annotated[
        list[str] | None, typer.Argument(help="With none, a word on each line of stdin.", show_default=False)
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show every step.")] = False,
    as_json: f.Json = False,
) -> None:
    """Run a machine on words: 0110, or "open close". The empty word is ""."""
    with handled():
        from extractor.comparing import target
        from extractor.machines.base import show_output
        from extractor.machines.serial import label_to_json
        from extractor.words import parse_word, show_word

        runner = target(machine)
        if not words and sys.stdin.isatty():
            raise InputError("Give the words to run, as arguments or on stdin.")
        parsed = [parse_word(text, runner.alphabet) for text in words or sys.stdin.read().splitlines()]
        outputs = runner.run_batch(parsed)
        if as_json:
            return show_json([{"word": list(word), "output": label_to_json(out)} for word, out in zip(parsed, outputs)])
        for word, output in zip(parsed, outputs):
            print(f"{show_word(word, None)}\t{show_output(output)}")
            for token, config, said in runner.trace(word) if trace else ():
                print(f"  {show_word((token,)) if token else ''}\t{runner.show_config(config)}\t{show_output(said)}")
    return None


def languages(as_json: f.Json = False) -> None:
    """List the built-in targets."""
    with handled():
        from extractor.languages.builtin import LANGUAGES
        from extractor.words import show_tokens

        listed = [(name, language.definition, language.build(language.letters)) for name, language in LANGUAGES.items()]
        if as_json:
            show_json(
                [{"name": n, "definition": d, "alphabet": list(m.alphabet), "kind": m.kind} for n, d, m in listed]
            )
        else:
            show_rows([(n, f"{d} (over {show_tokens(m.alphabet)}; {m.summary()})") for n, d, m in listed])
