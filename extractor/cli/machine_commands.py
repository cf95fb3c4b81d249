"""The commands that need no model, and so no torch."""

import sys
from pathlib import Path
from typing import Annotated, Any

import extractor
from extractor.cli import flags as f
from extractor.cli.console import show, show_json, show_rows
from extractor.cli.dialects import noting_dialects
from extractor.cli.outputs import MACHINE_ENDINGS, check_outputs, write_all
from extractor.display.pictures import PICTURES
from extractor.errors import InputError, require_choice
from extractor.labels import label_to_json, show_output
from extractor.words import parse_word, show_tokens, show_word

LANGUAGE_FLAGS = {"alphabet": f.MoreTokens, "symbols": f.Symbols, "format": f.Format}
Converted = Annotated[
    list[Path] | None,
    f.output("Write .json, .dot, .att, .syms, .jff, .svg, .png, .pdf, .tex (TikZ) or .md (table). Can be repeated."),
]
TABLE_STYLES = ("text", "markdown", "latex")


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
    # An argument, since typer has no option whose value may be left out.
    style: Annotated[str | None, f.argument("After --table: text, markdown or latex.")] = None,
    output: Converted = None,
    regex: Annotated[bool, f.switch("--regex", "Print a short regular expression for a DFA.")] = False,
    table: Annotated[
        bool, f.switch("--table", "Print the transition table, or with -o write it as .md, .tex or .txt.")
    ] = False,
    layout: Annotated[str | None, f.option("Of pictures: auto, horizontal, vertical, circle or table.", "NAME")] = None,
    names: Annotated[
        str | None, f.option("For states: even,odd or s0=even, or shortest for the words that reach them.", "NAMES")
    ] = None,
    hide_dead: Annotated[bool, f.switch("--hide-dead", "Leave the dead state out of pictures.")] = False,
    no_caption: Annotated[bool, f.switch("--no-caption", "Leave the caption out of pictures.")] = False,
    mealy: f.Mealy = False,
    **options: Any,
) -> None:
    """Write a machine or a target in another format, draw it, or print its regex or its transition table."""
    if style is not None and not table:
        raise InputError(f"convert takes one machine. To write a file, give -o {style}.")
    if style is not None and language in TABLE_STYLES:  # --table latex MACHINE
        language, style = style, language
    require_choice("style of a table", style or "text", TABLE_STYLES)
    if not (output or regex or table):
        raise InputError("Say what to give: -o FILE, --regex or --table.")
    check_outputs(output, (*MACHINE_ENDINGS, *[".txt"] * table), [language, *options.values()])
    endings = {path.suffix.lower() for path in output or ()}
    table_endings = {".md", ".tex", ".txt"} if table else {".md"}
    drawn, tabled = (endings & set(PICTURES)) - table_endings, endings & table_endings
    if layout and not drawn:
        raise InputError("--layout is for pictures. Give -o with a name that ends in .svg, .png, .pdf or .tex.")
    if names and not (drawn or tabled or table):
        raise InputError("--names is for pictures and tables. Give --table, or -o with .svg, .png, .pdf, .tex or .md.")
    with noting_dialects():
        machine = extractor.target(language, **options)
    if mealy:
        machine = machine.mealy()
    sources: dict[str, Any] = dict.fromkeys(tabled, machine.table(names)) if tabled else {}
    if drawn:
        picture = machine.draw(hide_dead or None, layout=layout or "auto", names=names, caption=not no_caption)
        sources |= dict.fromkeys(drawn, picture)
    if regex:
        print(machine.regex())
    if table and (style or not tabled):
        print(getattr(machine.table(names), style or "text")())
    for path in output or ():
        write_all(sources.get(path.suffix.lower(), machine), [path])


@f.command()
def languages(as_json: f.Json = False) -> None:
    """List the built-in targets."""
    from extractor.targets.builtin import LANGUAGES

    listed = [(name, language.definition, language.build(language.letters)) for name, language in LANGUAGES.items()]
    if as_json:
        show_json([{"name": n, "definition": d, "alphabet": list(m.alphabet), "kind": m.kind} for n, d, m in listed])
    else:
        show_rows([(n, f"{d} (over {show_tokens(m.alphabet)}; {m.summary()})") for n, d, m in listed])
