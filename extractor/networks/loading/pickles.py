"""Reads a pickle as data. Nothing that it names is imported or called, and the work is in proportion to its size.

`pickle.Unpickler` and torch's restricted one cannot promise that: both hash whatever a file gives as a key, and the
second calls `bytearray` with any size. It also refuses a deque, a defaultdict and protocol 4.
"""

import pickletools
from dataclasses import dataclass
from typing import IO, Any

from extractor.budget import paced
from extractor.errors import InputError, TooLarge

MAX_PICKLE_BYTES = 2**24  # of what describes the tensors
MAX_OBJECTS = 2_000_000  # bounds memory, since one byte can make a dict
MAX_NAME = 300  # characters of a class's name, or of a key
OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}  # as protocol 2 spells them

BYTES = {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8"}
NUMBERS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"}
TEXTS = {"STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
LITERALS = BYTES | NUMBERS | TEXTS
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(frozen=True)
class Name:
    """Stands in for a class or a function."""

    text: str


class Unread(dict[str, Any]):
    """Stands in for an object of the class `name`, with its attributes in `state`. A mapping keeps its items."""

    __slots__ = ("name", "state")

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: Any = None


class PickleReader:
    """Gives numbers, texts, bytes, tuples, lists and dicts. A set becomes a list, and each key becomes a text."""

    def __init__(self, name: str) -> None:
        self.name = name  # of the file
        self.bytes_read = self.objects_made = 0
        self.built: list[Unread] = []  # the objects that have attributes

    def call(self, function: str, arguments: tuple[Any, ...]) -> Any:
        """What stands in for the result."""
        return Unread(function)

    def set_state(self, thing: Any, state: Any) -> None:
        if isinstance(thing, Unread):
            thing.state = state
            self.built.append(thing)

    def stored(self, reference: Any) -> Any:
        """What the pickle refers to outside itself."""
        raise ValueError("it refers to data outside itself")

    def read(self, stream: IO[bytes]) -> Any:
        """The next pickle in the stream."""
        stack: list[Any] = []
        below: list[list[Any]] = []  # the stacks under each open mark
        memo: dict[str, Any] = {}  # by text, since numbers can be chosen so that their hashes collide
        place = stream.tell()
        for opcode, argument, _ in paced(pickletools.genops(stream)):
            op, start, place = opcode.name, place, stream.tell()
            self.bytes_read += 1 if op in BYTES else place - start  # pickle.dump keeps tensors in bytes
            if self.bytes_read > MAX_PICKLE_BYTES:
                raise self._too_large(f"{MAX_PICKLE_BYTES >> 20} MB")
            if op in LITERALS:
                stack.append(argument)
            elif op in CONSTANTS:
                stack.append(CONSTANTS[op])
            elif op in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
                memo[str(len(memo) if op == "MEMOIZE" else argument)] = stack[-1]
            elif op in ("GET", "BINGET", "LONG_BINGET"):
                stack.append(memo[str(argument)])
            elif op == "MARK":
                self.count(1)
                below.append(stack)
                stack = []
            elif pickletools.markobject in opcode.stack_before:
                marked, stack = stack, below.pop()
                self._use_marked(op, marked, stack)
            elif op not in ("PROTO", "FRAME", "STOP"):
                self._step(op, argument, stack)
        return stack.pop()

    def count(self, objects: int) -> None:
        self.objects_made += objects
        if self.objects_made > MAX_OBJECTS:
            raise self._too_large(f"{MAX_OBJECTS:,} objects")

    def _too_large(self, limit: str) -> TooLarge:
        return TooLarge(f"{self.name} holds over {limit} beside its tensors. Save the weights alone.")

    def _use_marked(self, op: str, marked: list[Any], stack: list[Any]) -> None:
        if op == "TUPLE":
            stack.append(tuple(marked))
        elif op in ("LIST", "FROZENSET"):
            stack.append(marked)
        elif op in ("APPENDS", "ADDITEMS"):
            _extend(stack[-1], marked)
        elif op in ("DICT", "SETITEMS"):
            if op == "DICT":
                stack.append({})
            set_items(stack[-1], zip(marked[::2], marked[1::2], strict=True))
        elif op != "POP_MARK":
            raise self._unknown(op)

    def _step(self, op: str, argument: Any, stack: list[Any]) -> None:
        def take(n: int) -> list[Any]:
            return [stack.pop() for _ in range(n)][::-1]

        self.count(1)
        if op in ("EMPTY_LIST", "EMPTY_SET"):
            stack.append([])
        elif op == "EMPTY_DICT":
            stack.append({})
        elif op in ("TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple(take(int(op[-1]))))
        elif op == "APPEND":
            _extend(stack[-2], take(1))
        elif op == "SETITEM":
            set_items(stack[-3], [take(2)])
        elif op in ("GLOBAL", "STACK_GLOBAL"):
            module, attribute = argument.split(" ", 1) if op == "GLOBAL" else take(2)
            stack.append(name_in(OLD_MODULES.get(short_text(module), module), attribute))
        elif op in ("NEWOBJ", "NEWOBJ_EX"):
            stack.append(Unread(name_of(take(2 if op == "NEWOBJ" else 3)[0])))
        elif op == "REDUCE":
            function, arguments = take(2)
            stack.append(self.call(name_of(function), arguments))
        elif op == "BUILD":
            state = stack.pop()
            self.set_state(stack[-1], state)
        elif op == "BINPERSID":
            stack.append(self.stored(stack.pop()))
        elif op == "POP":
            stack.pop()
        else:
            raise self._unknown(op)

    def _unknown(self, op: str) -> InputError:
        return InputError(f"{self.name} has the pickle instruction {op}, which is run only with --trust.")


def name_in(owner: Any, attribute: Any) -> Name:
    return Name(f"{short_text(owner)}.{short_text(attribute)}")


def name_of(thing: Any) -> str:
    if isinstance(thing, Name):
        return thing.text
    if isinstance(thing, Unread):
        return f"{thing.name}()"[:MAX_NAME]
    raise ValueError(f"a {type(thing).__name__} stands where a class belongs")


def set_items(mapping: Any, pairs: Any) -> None:
    if not isinstance(mapping, dict):
        raise ValueError(f"a {type(mapping).__name__} stands where a dict belongs")
    for key, value in pairs:
        mapping[_key_text(key, len(mapping))] = value


def _key_text(key: Any, place: int) -> str:
    """A key that is not short and plain goes by its place, since to hash or print it could take for ever."""

    def is_short(part: Any) -> bool:
        if isinstance(part, int):
            return part.bit_length() <= 64
        return part is None or isinstance(part, float) or (isinstance(part, str) and len(part) <= MAX_NAME)

    is_short_tuple = isinstance(key, tuple) and len(key) <= 4 and all(map(is_short, key))
    return str(key) if is_short(key) or is_short_tuple else f"#{place}"


def short_text(text: Any) -> str:
    if not (isinstance(text, str) and len(text) <= MAX_NAME and text.isprintable()):
        raise ValueError("it has a name that is no short text")
    return text


def _extend(sequence: Any, items: list[Any]) -> None:
    if isinstance(sequence, list):
        sequence.extend(items)
    elif not isinstance(sequence, Unread):  # such as a deque, whose items are not needed
        raise ValueError(f"a {type(sequence).__name__} stands where a list belongs")
