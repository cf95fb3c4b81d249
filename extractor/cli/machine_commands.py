"""The commands that need no model, and so no torch."""

import sys
from pathlib import Path
from typing import Annotated, Any

import extractor
from extractor.cli import flags as f
from extractor.cli.console import show, show_json, show_rows
from extractor.cli.dialects import noting_dialects
from extractor.cli.outputs import MACHINE_ENDINGS, check_outputs, write_all
from extractor.display.pictures import IMAGES
from extractor.errors import InputError
from extractor.labels import label_to_json, show_output
from extractor.words import parse_word, show_tokens, show_word

LANGUAGE_FLAGS = {"alphabet": f.MoreTokens, "symbols": f.Symbols, "format": f.Format}
Converted = Annotated[
    list[Path], f.output("Write .json, .dot, .att, .syms, .jff, .svg, .png or .pdf. Can be repeated.")
]


@f.command(LANGUAGE_FLAGS)
def run(
    machine: f.Language,
    words: Annotated[list[str] | None, f.argument("With none, a word on each line of stdin.")] = None,
    trace: Annotated[bool, f.switch("--trace", "Show every step.")] = False,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Run a machine on words: 0110, or "open close". The empty word is ""."""
    with noting_dialects():
        runner = extractor.target(machine, **options)
    if not words and sys.stdin.isatty():
        raise InputError("Give the words to run, as arguments or on stdin.")
    texts = words or sys.stdin.read().removeprefix("\ufeff").splitlines()
    parsed = [parse_word(text, runner.alphabet) for text in texts]
    outputs = runner.run_batch(parsed)
    if as_json:
        show_json([{"word": list(word), "output": label_to_json(out)} for word, out in zip(parsed, outputs)])
        return
    for word, output in zip(parsed, outputs):
        print(f"{show_word(word, None)}\t{show_output(output)}")
        if trace:
            for token, config, said in runner.trace(word):
                print(f"  {show_word((token,)) if token else ''}\t{runner.show_config(config)}\t{show_output(said)}")


@f.command(LANGUAGE_FLAGS, {"timeout": f.Timeout})
def classify(
    language: f.Language,
    thorough: Annotated[bool, f.switch("--thorough", "Spend seconds on a DFA's monoid if it is large.")] = False,
    as_json: f.Json = False,
    **options: Any,
) -> None:
    """Name a finite machine's group or monoid, and a DFA's subregular class."""
    with noting_dialects():
        show(extractor.classify(language, thorough=thorough, **options), as_json)


@f.command(LANGUAGE_FLAGS)
def convert(
    language: f.Language,
    output: Converted,
    hide_dead: Annotated[bool, f.switch("--hide-dead", "Leave the dead state out of pictures.")] = False,
    mealy: f.Mealy = False,
    **options: Any,
) -> None:
    """Write a machine or a target in another format, or draw it."""
    check_outputs(output, MACHINE_ENDINGS, [language, *options.values()])
    with noting_dialects():
        machine = extractor.target(language, **options)
    if mealy:
        machine = machine.mealy()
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
