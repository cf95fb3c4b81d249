"""In which order the layers of a state dict run. Shapes decide, then names, and then the order of the keys."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from extractor.errors import InputError

EMBEDDING_NAME = re.compile(r"(?i)(?<!un)emb|enc|tok|lookup|wte")
INPUT_NAME = re.compile(r"(?i)(?<!un)emb|encoder$")  # of a linear layer
MOST_STEPS = 20_000  # of one search for orders; bounds time
Widths = dict[str, tuple[int, int]]  # of each layer's input and output
Precedes = Callable[[str, str], bool]


@dataclass(frozen=True)
class Layers:
    """By name, in the order of the keys."""

    body: Widths
    tables: Widths  # each matrix, taken as a linear layer
    unbiased: frozenset[str]  # the tables that could be embeddings
    side_by_side: bool  # as convolutions are. Their order is that in which the head reads them

    def is_embedding(self, table: str, width: int) -> bool:
        return table in self.unbiased and self.tables[table][0] == width


@dataclass(frozen=True)
class Order:
    entry: str | None
    body: tuple[str, ...]
    head: tuple[str, ...]  # empty where the embedding is the head too

    @property
    def names(self) -> tuple[str, ...]:
        return (*([] if self.entry is None else [self.entry]), *self.body, *self.head)

    def obeys(self, precedes: Precedes) -> bool:
        return not any(precedes(later, earlier) for earlier, later in itertools.combinations(self.names, 2))

    def __str__(self) -> str:
        return ",".join(self.names)


def choose_order(
    layers: Layers, keys: Sequence[str], given: str | Sequence[str] | None, file: str
) -> tuple[Order, list[str]] | None:
    """The order, and what was assumed of it. None if the layers fit together in no order."""
    places = _places(given, layers, file)

    def as_given(a: str, b: str) -> bool:
        return a in places and b in places and places[a] < places[b]

    by_shape = _orders(layers, as_given, file)
    if not by_shape and places and (fitting := _orders(layers, lambda a, b: False, file)):
        raise InputError(f"The layers of {file} do not fit together in that order. --layer-order {fitting[0]} fits.")
    if not by_shape:
        return None
    if len(by_shape) == 1:
        order = by_shape[0]
        is_plain = len(order.body) == 1 and len(order.head) <= 1
        return order, [] if is_plain or places else [f"the layer order {order}, from their shapes"]

    named = [order for order in by_shape if _has_named_entry(order, layers)] or by_shape
    numbered = _orders(layers, lambda a, b: as_given(a, b) or _is_numbered_before(a, b), file)
    numbered = [order for order in numbered if order.entry in {other.entry for other in named}]
    likely = numbered or named
    source = "their names"
    if _keeps_order(keys, layers):
        registered = _as_registered(named, keys, layers)
        if numbered and _defies_numbers(registered):
            likely = [numbered[0], registered]
        elif len(likely) > 1:
            likely, source = [_as_registered(likely, keys, layers)], "the order of the keys"
    if len(likely) > 1:
        raise InputError(
            f"{file} does not say in which order its layers run, and more than one order fits. Give it, as in "
            f"--layer-order {likely[0]} or --layer-order {likely[1]}, or give the class with --module file.py:Class."
        )
    return likely[0], [f"the layer order {likely[0]}, from {source} (see --layer-order)"]


def _places(given: str | Sequence[str] | None, layers: Layers, file: str) -> dict[str, int]:
    if given is None:
        return {}
    known = [*layers.body, *layers.tables]
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or any(name not in known for name in names) or len(set(names)) < len(names):
        raise InputError(
            f"--layer-order names layers of {file}, each once, and not {given!r:.80}. It has: {', '.join(known)}."
        )
    return {name: place for place, name in enumerate(names)}


def _orders(layers: Layers, precedes: Precedes, file: str) -> list[Order]:
    """Those that fit, with at most two ways through each body and each head: enough to show a choice."""
    steps, precedes = itertools.count(), cache(precedes)

    def chains(widths: Widths, width: int) -> Iterator[tuple[str, ...]]:
        """Each layer takes what the one before it gives."""
        if next(steps) > MOST_STEPS:
            raise InputError(f"{file} has too many layers to work out their order. Give it with --layer-order.")
        if not widths:
            yield ()
        taken, made = Counter(n for n, _ in widths.values()), Counter(n for _, n in widths.values())
        if taken - made - Counter([width]):  # some layer can have no input
            return
        for name, (n_in, n_out) in widths.items():
            if n_in == width and not any(precedes(other, name) for other in widths):
                yield from ((name, *rest) for rest in chains(_without(widths, name), n_out))

    found = []
    for n_inputs in dict.fromkeys(n_in for n_in, _ in layers.body.values()):
        links = dict.fromkeys(layers.body, (n_inputs, n_inputs)) if layers.side_by_side else layers.body
        bodies = list(itertools.islice(chains(links, n_inputs), 2))
        if not bodies:
            continue
        width = sum(layers.body[name][1] for name in (bodies[0] if layers.side_by_side else bodies[0][-1:]))
        entries = [
            t for t, (_, n_out) in layers.tables.items() if n_out == n_inputs or layers.is_embedding(t, n_inputs)
        ]
        for entry in [None, *entries]:
            rest = _without(layers.tables, entry)
            is_tied = entry and EMBEDDING_NAME.search(entry) and layers.is_embedding(entry, width) and n_inputs == width
            if rest or is_tied:
                heads = itertools.islice(chains(rest, width), 2)
                found += [Order(entry, body, head) for body, head in itertools.product(bodies, heads)]
    return [order for order in found if order.obeys(precedes)]


def _without(widths: Widths, name: str | None) -> Widths:
    return {other: pair for other, pair in widths.items() if other != name}


def _has_named_entry(order: Order, layers: Layers) -> bool:
    """What its name shares with the body's, as in encoder.fc and encoder.rnn, says nothing."""
    if order.entry is None:
        return False
    own = ".".join(part for part in order.entry.split(".") if part not in order.body[0].split("."))
    is_embedding = layers.is_embedding(order.entry, layers.body[order.body[0]][0])
    return bool((EMBEDDING_NAME if is_embedding else INPUT_NAME).search(own))


def _is_numbered_before(a: str, b: str) -> bool:
    """Whether the names first differ in a number, and a's is lower: layer2 and layer10, or 0.lstm and 1.gru."""
    for place, (x, y) in enumerate(zip(re.split(r"(\d{1,9})", a), re.split(r"(\d{1,9})", b))):
        if x != y:
            return place % 2 == 1 and int(x) < int(y)
    return False


def _defies_numbers(order: Order) -> bool:
    """Layer10 before layer2 does not count, since that comes of sorting."""
    return not order.obeys(lambda a, b: _is_numbered_before(a, b) and a < b)


def _keeps_order(keys: Sequence[str], layers: Layers) -> bool:
    """Whether the keys are still as torch listed them, whatever file they have been through since.

    It lists each layer's keys together, and not by the alphabet: weight before bias, and weight_ih before weight_hh.
    """
    keys = [key for key in keys if _layer_of(key) in layers.body or _layer_of(key) in layers.tables]
    groups = [list(group) for _, group in itertools.groupby(keys, _layer_of)]
    telling = [group for group in groups if len(group) > 1] or [keys]
    return len(groups) == len(set(map(_layer_of, keys))) and any(group != sorted(group) for group in telling)


def _as_registered(orders: list[Order], keys: Sequence[str], layers: Layers) -> Order:
    """A lone table before the body is its entry. Apart from that, `orders` already come as the keys do."""
    early = list(itertools.takewhile(lambda name: name not in layers.body, dict.fromkeys(map(_layer_of, keys))))
    tables = [name for name in early if name in layers.tables]
    return next((order for order in orders if [order.entry] == tables), orders[0])


def _layer_of(key: str) -> str:
    return key.rpartition(".")[0]
