"""Descriptions of steps that are the same in every process and every release."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any

_CONSTANTS = (str, bytes, int, float, complex, type(None), type(...))


def digest(*parts: Any) -> str:
    """Hash buffers, and the text of anything else."""
    state = hashlib.sha256()
    for part in parts:
        is_buffer = isinstance(part, bytes | memoryview)
        data = part if is_buffer else str(part).encode(errors="surrogatepass")
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.hexdigest()[:32]


def call(name: str, /, *arguments: Any, **keywords: Any) -> str:
    """Write a call as a user would. Keywords that are ``None``, false or empty are left out."""
    parts = [_show(argument) for argument in arguments]
    parts += [f"{key}={_show(value)}" for key, value in keywords.items() if _is_set(value)]
    return f"{name}({', '.join(parts)})"


def _is_set(value: Any) -> bool:
    return not (value is None or value is False or (isinstance(value, tuple | dict) and not value))


def _show(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {_show(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, functools.partial):
        return _show(value.func)
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return repr(value.item() if hasattr(value, "item") else value)


def code(function: Callable[..., Any]) -> str:
    """Hash a function's bytecode, with its constant defaults and partial arguments."""
    if isinstance(function, functools.partial):
        return digest(code(function.func), _fixed((*function.args, *function.keywords.items())))
    body = function if hasattr(function, "__code__") else type(function).__call__
    defaults = getattr(body, "__defaults__", None), getattr(body, "__kwdefaults__", None) or {}
    parts = getattr(body, "__code__", None), defaults[0], *defaults[1].items()
    return digest(_fixed(parts))


def _fixed(value: Any) -> str:
    """Describe constants. Other objects can change while a program runs, and are left out."""
    if isinstance(value, CodeType):
        return _fixed((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, tuple):
        return f"({','.join(map(_fixed, value))})"
    if isinstance(value, frozenset):
        return _fixed(tuple(sorted(map(_fixed, value))))
    return repr(value) if isinstance(value, _CONSTANTS) else "?"
