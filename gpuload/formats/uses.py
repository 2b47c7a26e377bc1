"""What functions use, by value: their closures, defaults, globals and helpers, and theirs."""

import functools
import importlib.util
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from .bytecode import Names, Reference, Step, names_in
from .identity import code, digest
from .object_state import is_installed_file, is_library, package_of, state_of

Function = Callable[..., object]

_CONSTANTS = {str, int, float, complex, bool, type(None), type(...), type(NotImplemented)}
_CODE = FunctionType, MethodType, ModuleType, type, functools.partial
_COMPILED_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_MISSING: Any = object()
_Place = tuple[int, str]  # A variable or an attribute: the id of what holds it, and its name.


class Digest(NamedTuple):
    value: str
    key_order: str = ""  # Kept apart: a dict made from a set has another order in each process.


class _Use(NamedTuple):
    place: _Place
    value: object
    found: Digest
    first: Digest  # From before any function changed it.


class Uses:
    """The digest of some functions and all that they reach, now.

    What a function changes as it runs, such as a memo or a count of its calls, keeps its earlier
    digest. Otherwise a script's second cache would depend on whether its first was reused.
    """

    def __init__(self, functions: Sequence[Function]) -> None:
        self.by_name: dict[str, set[str]] = {}
        self.left_out: set[str] = set()
        self.each: list[_Use] = []
        self.assigned: set[str] = set()
        self._seen: dict[Hashable, tuple[object, Digest]] = {}
        self._name = ""
        names = (getattr(each, "__name__", type(each).__name__) for each in functions)
        self.digest = _joined(
            self._use(name, (0, ""), each) for name, each in zip(names, functions, strict=True)
        )
        self._seen.clear()

    def _use(self, name: str, place: _Place, value: object) -> Digest:
        outer, self._name = self._name, name
        found = self._of(value)
        self._name, first = outer, _before_running(place, value, found)
        self.each.append(_Use(place, value, found, first))
        own = code(value) if isinstance(value, FunctionType | MethodType) else first.value
        self.by_name.setdefault(name, set()).add(own)
        return first

    def _of(self, value: Any) -> Digest:
        if (kind := type(value)) in _CONSTANTS:
            return Digest(hex(value) if kind is int else repr(value))
        key = (id(value.__func__), id(value.__self__)) if kind is MethodType else id(value)
        if key not in self._seen:
            self._seen[key] = value, Digest("itself")
            try:
                self._seen[key] = value, _joined([Digest(kind.__name__), *self._parts(value)])
            except Exception:  # An object's own pickling may raise anything.
                self.left_out.add(f"{self._name} (a {kind.__name__})")
                self._seen[key] = value, Digest("left out")
        return self._seen[key][1]

    def _parts(self, value: Any) -> Iterable[Digest]:
        kind = type(value)
        if kind in (bytes, bytearray, memoryview):
            return [Digest(digest(memoryview(value)))]
        if kind in (list, tuple):
            return map(self._of, tuple(value))
        if isinstance(value, set | frozenset):
            return sorted(map(self._of, tuple(value)))
        if kind is dict or _is_plain_dict(value):
            return self._of_dict(value)
        if kind is FunctionType:
            return self._of_function(value, _MISSING)
        if kind is MethodType and _is_own(value.__func__):
            return self._of_function(value.__func__, value.__self__)
        if kind is MethodType:
            return map(self._of, (value.__func__, value.__self__))
        if kind is functools.partial:
            given = [*enumerate(value.args), *sorted(value.keywords.items())]
            return [self._of(value.func), *self._members("argument ", value, given)]
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, ModuleType):
            members = [] if is_library(value.__name__) else _public(value)
            return [Digest(value.__name__), *self._members(f"{value.__name__}.", value, members)]
        return [self._of(state_of(value))]

    def _of_dict(self, value: dict[object, object]) -> Iterator[Digest]:
        items = [(self._of(key), item) for key, item in list(dict.items(value))]
        yield Digest("", digest("\n".join(key.value for key, _ in items)))
        for key, item in sorted(items, key=lambda pair: pair[0]):
            yield key
            yield self._of(item)
        if type(value) is not dict:
            attributes = getattr(value, "__dict__", None), getattr(value, "default_factory", None)
            yield self._of((type(value), *attributes))

    def _of_class(self, kind: type) -> Iterator[Digest]:
        yield Digest(kind.__qualname__)
        if is_library(kind.__module__):
            yield Digest(package_of(kind.__module__))
        elif _is_own_class(kind):
            yield from map(self._of, kind.__bases__)
            yield from self._members(f"{kind.__name__}.", kind, _public(kind))

    def _members(
        self, prefix: str, owner: object, members: Iterable[tuple[object, object]]
    ) -> Iterator[Digest]:
        for name, member in members:
            yield Digest(str(name))
            yield self._use(f"{prefix}{name}", (id(owner), str(name)), member)

    def _of_function(self, function: FunctionType, bound: object) -> Iterator[Digest]:
        body, is_own = function.__code__, _is_own(function)
        yield Digest(code(function))
        if not is_own and is_library(function.__module__) and "<" not in function.__qualname__:
            yield Digest(function.__qualname__)
            return
        defaults = function.__defaults__ or ()
        parameters = body.co_varnames[: body.co_argcount]
        given = dict(zip(parameters[::-1], defaults[::-1], strict=False))
        yield from self._members("", function, (given | (function.__kwdefaults__ or {})).items())
        names = names_in(body)
        self.assigned |= names.assigned
        variables: dict[str, tuple[object, object]] = {}
        for name, cell in zip(body.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                variables[name] = cell, cell.cell_contents
        if bound is not _MISSING and parameters and "super" not in names.mentioned:
            variables[parameters[0]] = function, bound
        elif bound is not _MISSING:
            yield self._use("self", (0, ""), bound)
        scope = function.__globals__
        for reference in dict.fromkeys(names.read):
            if not reference.is_global and reference.name in variables:
                yield self._follow(reference, *variables[reference.name])
            elif reference.is_global and is_own and reference.name in scope:
                yield self._follow(reference, scope, scope[reference.name])
        for module in _own_imports(names, scope.get("__package__")) if is_own else ():
            members = [pair for pair in _public(module) if pair[0] in names.mentioned]
            yield from self._members(f"{module.__name__}.", module, members)

    def _follow(self, reference: Reference, holder: object, value: object) -> Digest:
        """Of ``args.length``, only that attribute counts."""
        name, place = reference.name, (id(holder), reference.name)
        for step in reference.steps:
            if (member := _member(value, step)) is _MISSING:
                break
            name, place, value = f"{name}{step}", (id(value), step.name), member
            if isinstance(value, MethodType):
                break
        return self._use(name, place, value)


class Running:
    """While one is open, a change in what these functions use is taken to be their own doing."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions, uses = functions, Uses(functions)
        self.by_object = {id(use.value): use for use in uses.each if _is_data(use.value)}
        self.by_place = {use.place: use for use in uses.each if use.place[1] in uses.assigned}
        _RUNNING.add(weakref.ref(self, _RUNNING.discard))

    def close(self) -> None:
        if weakref.ref(self) in _RUNNING:
            for place, value, found, first in Uses(self._functions).each:
                if found != first:
                    _CHANGED[id(value) if _is_data(value) else place, found] = first
            _RUNNING.discard(weakref.ref(self))


_RUNNING: set[weakref.ref[Running]] = set()
_CHANGED: dict[tuple[int | _Place, Digest], Digest] = {}


def _before_running(place: _Place, value: object, found: Digest) -> Digest:
    for running in filter(None, (each() for each in _RUNNING.copy())):
        if use := running.by_object.get(id(value)) or running.by_place.get(place):
            return use.first
    return _CHANGED.get((id(value) if _is_data(value) else place, found), found)


def _is_data(value: object) -> bool:
    return type(value) not in _CONSTANTS and not isinstance(value, _CODE)


def _joined(parts: Iterable[Digest]) -> Digest:
    values, orders = zip(Digest(""), *parts, strict=True)
    return Digest(digest("\n".join(values)), digest("\n".join(orders)) if any(orders) else "")


def _is_own(function: object) -> bool:
    if not isinstance(function, FunctionType):
        return False
    module, file = function.__globals__.get("__name__"), function.__code__.co_filename
    return not is_library(module) and (module == "__main__" or not is_installed_file(file))


def _is_own_class(kind: type) -> bool:
    return not is_library(kind.__module__) and not kind.__flags__ & _COMPILED_TYPE


def _is_plain_dict(value: object) -> bool:
    """A subclass such as ``Counter``, whose order means no more than a dict's."""
    return isinstance(value, dict) and not hasattr(type(value), "move_to_end")


def _public(owner: object) -> list[tuple[str, object]]:
    """The members of a class or a module, without those that Python keeps there for itself."""
    members = sorted(vars(owner).items())
    return [(n, m) for n, m in members if _is_own(m) or not n.startswith(("__", "_abc_"))]


def _member(owner: Any, step: Step) -> object:
    """What an attribute or an item stands for, if that is known without running any code."""
    if step.is_item:
        return owner.get(step.name, _MISSING) if type(owner) is dict else _MISSING
    if isinstance(owner, ModuleType) and is_library(owner.__name__):
        return _MISSING
    if isinstance(owner, type) and not _is_own_class(owner):
        return _MISSING
    member = inspect.getattr_static(owner, step.name, _MISSING)
    if isinstance(member, classmethod):
        return _MISSING
    if isinstance(owner, ModuleType | type) or not hasattr(type(member), "__get__"):
        return member
    if getattr(owner, "__dict__", {}).get(step.name) is member:
        return member
    function = member.fget if isinstance(member, property) else member
    return MethodType(function, owner) if _is_own(function) else _MISSING  # type: ignore[arg-type]


def _own_imports(names: Names, package: str | None) -> Iterator[ModuleType]:
    """The user's modules that a function imports when it runs."""
    for given in names.imported:
        with suppress(ImportError, ValueError):
            name = importlib.util.resolve_name(given, package)
            spec = None if is_library(name) else importlib.util.find_spec(package_of(name))
            files = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
            if (file := next(filter(None, files), None)) and not is_installed_file(file):
                yield __import__(name, fromlist=[*names.imported[given], "__name__"])
