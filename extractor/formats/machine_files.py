"""The table of the formats of machine files."""

from extractor.formats.att import ATT
from extractor.formats.automata import Reading, Savable, TextFile
from extractor.formats.dot.reading import DOT
from extractor.formats.jff.reading import JFF
from extractor.formats.machine_json import JSON

MACHINE_FORMATS = (JFF, JSON, DOT, ATT)  # the first that recognises a file reads it
WRITERS = {ending: writer for format in MACHINE_FORMATS for ending, writer in format.writers.items()}
MACHINE_CHOICES = tuple(dict.fromkeys(choice for format in MACHINE_FORMATS for choice in format.choices))


def read_automaton(file: TextFile) -> Reading | None:
    """None if the file holds no machine."""
    return next((format.read(file) for format in MACHINE_FORMATS if format.recognises(file)), None)


def machine_text(machine: Savable, ending: str) -> str:
    """JSON, unless the ending names another format."""
    return WRITERS.get(ending, WRITERS[".json"])(machine)
