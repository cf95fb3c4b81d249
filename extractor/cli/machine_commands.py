"""The commands that need no model, and so no torch."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import extractor
from extractor.cli import flags as f
from extractor.cli.console import show, show_json, show_rows
from extractor.cli.outputs import check_outputs, machine_endings, write_all
from extractor.errors import InputError
from extractor.words import parse_word, show_tokens, show_word

LANGUAGE_FLAGS = {"alphabet": f.MoreTokens, "symbols": f.Symbols}


@f.command(LANGUAGE_FLAGS, {"min_length": f.MinLength, "seed": f.Seed, "max_states": f.MaxStates, "timeout": f.Timeout})
def compare(a: f.Language, b: f.Language, as_json: f.Json = False, **options: Any) -> None:
    """Compare two machines or targets. A difference comes with a shortest witness."""
    verdict = extractor.compare(a, b, **options)
    if as_json:
        show_json(verdict.to_dict())
    else:
        print(f"{verdict}\n{verdict.proof}".strip())
    raise typer.Exit(int(verdict.status == "different"))


@f.command(LANGUAGE_FLAGS)
def run(
    machine: f.Language,
    words: Annotated[
        list[str] | None, typer.Argument(help="With none, a word on each line of stdin.", show_default=False)
    ] = None,
    trace: Annotated[bool, typer.Option("--trace", help="Show every step.")] = False,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Run a machine on words: 0110, or "open close". The empty word is ""."""
    from extractor.labels import label_to_json, show_output

    runner = extractor.target(machine, **options)
    if not words and sys.stdin.isatty():
        raise InputError("Give the words to run, as arguments or on stdin.")
    parsed = [
        parse_word(text, runner.alphabet) for text in words or sys.stdin.read().removeprefix("\ufeff").splitlines()
    ]
    outputs = runner.run_batch(parsed)
    if as_json:
        return show_json([{"word": list(word), "output": label_to_json(out)} for word, out in zip(parsed, outputs)])
    for word, output in zip(parsed, outputs):
        print(f"{show_word(word, None)}\t{show_output(output)}")
        for token, config, said in runner.trace(word) if trace else ():
            print(f"  {show_word((token,)) if token else ''}\t{runner.show_config(config)}\t{show_output(said)}")
    return None


@f.command(LANGUAGE_FLAGS, {"timeout": f.Timeout})
def classify(language: f.Language, as_json: f.Json = False, **options: Any) -> None:
    """Place a DFA in the subregular hierarchy."""
    show(extractor.classify(language, **options), as_json)


@f.command(LANGUAGE_FLAGS)
def convert(
    language: f.Language,
    output: Annotated[
        list[Path], f.output("Write .json, .dot, .att, .syms, .jff, .svg, .png or .pdf. Can be repeated.")
    ],
    hide_dead: Annotated[bool, f.option("Leave the dead state out of pictures.", None, None, "--hide-dead")] = False,
    **options: Any,
) -> None:
    """Write a machine or a target in another format, or draw it."""
    from extractor.display.pictures import IMAGES

    check_outputs(output, machine_endings(), [language, *options.values()])
    machine = extractor.target(language, **options)
    for path in output:
        write_all(machine.draw(True) if hide_dead and path.suffix.lower() in IMAGES else machine, [path])


@f.command()
def languages(as_json: f.Json = False) -> None:
    """List the built-in targets."""
    from extractor.targets.builtin import LANGUAGES

    listed = [(name, language.definition, language.build(language.letters)) for name, language in LANGUAGES.items()]
    if as_json:
        show_json([{"name": n, "definition": d, "alphabet": list(m.alphabet), "kind": m.kind} for n, d, m in listed])
    else:
        show_rows([(n, f"{d} (over {show_tokens(m.alphabet)}; {m.summary()})") for n, d, m in listed])
