"""The names that a function's bytecode reads from outside itself."""

import dis
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple

_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_PADDING = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")


class Step(NamedTuple):
    """``.name``, or for an item ``["name"]``."""

    name: str
    is_item: bool = False

    def __str__(self) -> str:
        return f"[{self.name!r}]" if self.is_item else f".{self.name}"


class Reference(NamedTuple):
    """A variable, and the attributes and items that are taken from it, as in ``args.length``."""

    name: str
    is_global: bool
    steps: tuple[Step, ...] = ()


class Names(NamedTuple):
    read: list[Reference]
    assigned: set[str]  # Globals, variables of enclosing functions, attributes and items.
    imported: dict[str, list[str]]  # Modules, with dots if relative, and what is taken from each.
    mentioned: set[str]


def names_in(code: CodeType) -> Names:
    """Those of a function, and of the functions and comprehensions within it."""
    names = Names([], set(), {}, set())
    for each in _nested(code):
        names.mentioned.update(each.co_names)
        program = [i for i in dis.get_instructions(each) if i.opname not in _PADDING]
        cells = {*each.co_cellvars, *each.co_freevars}
        for place, instruction in enumerate(program):
            op, name = instruction.opname, instruction.argval
            if op in ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR"):
                names.assigned.add(name)
            elif op == "IMPORT_NAME":
                level, members = (before.argval for before in program[place - 2 : place])
                names.imported.setdefault("." * level + name, []).extend(members or ())
            elif op == "STORE_SUBSCR" and isinstance(key := program[place - 1].argval, str):
                names.assigned.add(key)
            elif op in _GLOBAL or "DEREF" in op or "LOAD_FAST" in op:
                *others, name = name if isinstance(name, tuple) else (name,)
                names.read.extend(Reference(other, False) for other in others if other not in cells)
                is_cell_itself = "LOAD_FAST" in op and name in cells
                if not is_cell_itself and program[place + 1].opname != "STORE_ATTR":
                    steps = tuple(_steps(program, place + 1))
                    names.read.append(Reference(name, op in _GLOBAL, steps))
    return names


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _steps(program: Sequence[dis.Instruction], place: int) -> Iterator[Step]:
    while place + 1 < len(program):
        this, following = program[place : place + 2]
        subscripts = following.opname == "BINARY_SUBSCR" or following.argrepr == "[]"
        if this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield Step(this.argval)
        elif this.opname == "LOAD_CONST" and isinstance(this.argval, str) and subscripts:
            yield Step(this.argval, is_item=True)
            place += 1
        else:
            return
        place += 1
