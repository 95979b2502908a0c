"""Which objects a file may hold, and how each is made.

A file gives names and data. A name is only looked up among the modules that are imported already, and what is called is
always this module's choice.
"""

import collections
import dataclasses
import pathlib
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from rankwise import _audiocraft
from rankwise.errors import BadFileError, RefusedClassError

# From the arguments, state, items and entries.
Maker = Callable[[tuple[Any, ...], Any, tuple[Any, ...], dict[Any, Any] | None], Any]

allowed_everywhere: dict[tuple[str, str], type] = {}


def _dtype(args: tuple[Any, ...], state: Any, *_: Any) -> np.dtype[Any]:
    # numpy trusts a pickled state, so only the byte order is taken from it.
    dtype = np.dtype(str(args[0]))
    if dtype.kind not in "biufcSU":
        raise RefusedClassError(f"numpy's dtype {args[0]!r} is refused; only numbers and strings are rebuilt")
    return dtype.newbyteorder(state[1]) if state else dtype


def _elements(data: bytes, dtype: object) -> np.ndarray[Any, Any]:
    if not isinstance(dtype, np.dtype):
        raise TypeError("it has no dtype")
    return np.frombuffer(data, dtype) if data else np.empty(0, dtype)


def _array(args: tuple[Any, ...], state: Any, *_: Any) -> np.ndarray[Any, Any]:
    _, shape, dtype, is_fortran, data = state
    return _elements(data, dtype).reshape(shape, order="F" if is_fortran else "C").copy(order="K")


def _scalar(args: tuple[Any, ...], *_: Any) -> object:
    return _elements(args[1], args[0])[0] if args[1] else args[0].type()


def _filled(make: Callable[..., Any]) -> Maker:
    def maker(args: tuple[Any, ...], state: Any, items: tuple[Any, ...], entries: dict[Any, Any] | None) -> Any:
        made = make(*args)
        if items:
            made.extend(items)
        for key, value in (entries or {}).items():
            made[key] = value
        if state is not None:
            _set_state(made, state)
        return made

    return maker


def _set_state(made: object, state: Any) -> None:
    """As pickle does for a class with no `__setstate__`."""
    fields, slots = state if isinstance(state, tuple) else (state, None)
    if fields:
        made.__dict__.update(fields)
    for name, value in (slots or {}).items():
        if not isinstance(getattr(type(made), name, None), type(complex.real)):
            raise TypeError(f"it has no slot {name!r}")
        object.__setattr__(made, name, value)


def _only(kind: type | tuple[type, ...], make: Callable[..., Any]) -> Maker:
    """A number in place of the content could ask for any amount of memory or time."""

    def checked(*args: Any) -> Any:
        if args and not isinstance(args[0], kind):
            raise TypeError(f"it is made from a {type(args[0]).__name__}")
        return make(*args)

    return _filled(checked)


def _parameter(data: torch.Tensor, requires_grad: bool, hooks: object, state: Any = None) -> torch.nn.Parameter:
    made = torch.nn.Parameter(data, bool(requires_grad))
    if state:
        _set_state(made, state)
    return made


_CALLS: dict[tuple[str, str], Maker] = {
    **{("builtins", kind.__name__): _only((list, tuple), kind) for kind in (set, frozenset)},
    **{("builtins", kind.__name__): _filled(kind) for kind in (complex, range, slice)},
    ("builtins", "bytearray"): _only((bytes, str), bytearray),
    ("collections", "OrderedDict"): _only(list, collections.OrderedDict),
    ("collections", "Counter"): _only(dict, collections.Counter),
    ("collections", "deque"): _only((list, tuple), collections.deque),
    ("collections", "defaultdict"): _only((type, type(None)), collections.defaultdict),
    **{("pathlib", name): _only(str, pathlib.Path) for name in ("Path", "PosixPath")},
    **{("pathlib", name): _only(str, pathlib.PurePosixPath) for name in ("PurePath", "PurePosixPath")},
    **{("pathlib", name): _only(str, pathlib.PureWindowsPath) for name in ("WindowsPath", "PureWindowsPath")},
    ("numpy", "dtype"): _dtype,
    ("numpy.core.multiarray", "_reconstruct"): _array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("torch", "Size"): _only(tuple, torch.Size),
    ("torch", "device"): _only(str, torch.device),
    ("torch._utils", "_rebuild_parameter"): _filled(_parameter),
    ("torch._utils", "_rebuild_parameter_with_state"): _filled(_parameter),
}
_REFERENCES: dict[tuple[str, str], type] = {
    **{("builtins", kind.__name__): kind for kind in (bool, dict, float, int, list, set, str, tuple)},
    ("numpy", "ndarray"): np.ndarray,
}
# Python 2's names, which protocol 2 still uses, and those that libraries have moved.
_MODULES = {"__builtin__": "builtins", "pathlib._local": "pathlib", "numpy._core.multiarray": "numpy.core.multiarray"}
_BUILTINS = {"xrange": "range", "long": "int", "unicode": "str"}


def _trusted(cls: Any, construction: str) -> Maker:
    """All that pickle would do, for a class that the user allows."""

    def maker(args: tuple[Any, ...], state: Any, items: tuple[Any, ...], entries: dict[Any, Any] | None) -> Any:
        has_own = hasattr(cls, "__setstate__") and state is not None
        make = cls if construction == "Call" else lambda *args: cls.__new__(cls, *args)
        made = _filled(make)(args, None if has_own else state, items, entries)
        if has_own:
            made.__setstate__(state)
        return made

    return (lambda *_: cls) if construction == "Reference" else maker


def _record(cls: Any) -> Maker | None:
    """For a dataclass or a named tuple, none of whose own code runs."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):

        def make(*args: Any) -> Any:
            if len(args) != len(cls._fields):
                raise TypeError(f"it has {len(args)} fields, and the class has {len(cls._fields)}")
            return tuple.__new__(cls, args)

        return _filled(make)
    if not dataclasses.is_dataclass(cls) and (cls.__module__, cls.__name__) not in _audiocraft.RECORDS:
        return None
    if getattr(getattr(cls, "__setstate__", None), "__module__", "dataclasses") != "dataclasses":
        return None  # its state means something that only its own code knows

    def maker(args: tuple[Any, ...], state: Any, *_: Any) -> Any:
        made = object.__new__(cls)
        if type(state) is dict:
            made.__dict__.update(state)
        elif type(state) is list:  # frozen, with slots
            _set_state(made, (None, dict(zip((field.name for field in dataclasses.fields(cls)), state, strict=True))))
        else:
            _set_state(made, state)
        return made

    return maker


def _find(module: str, name: str, construction: str, allowed: dict[tuple[str, str], type]) -> Maker | None:
    if cls := allowed.get((module, name)):
        return _trusted(cls, construction)
    # Not getattr, since a module's own __getattr__ may import.
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    module = _MODULES.get(module, module)
    name = _BUILTINS.get(name, name) if module == "builtins" else name
    if construction == "Call":
        return _CALLS.get((module, name))
    if construction == "Reference":
        plain = found if isinstance(found, torch.dtype) else _REFERENCES.get((module, name))
        return None if plain is None else lambda *_: plain
    found = found if isinstance(found, type) else _audiocraft.stand_in(module, name)
    return found and _record(found)


def resolver(source: object, allow: Iterable[type] = ()) -> Callable[[str, str, str], Maker]:
    """What the core asks for each class that it meets in `source`."""
    extra = {(cls.__module__, cls.__qualname__): cls for cls in allow}

    def resolve(module: str, name: str, construction: str) -> Maker:
        maker = _find(module, name, construction, allowed_everywhere | extra)
        if maker is None:
            raise RefusedClassError(
                f"{source} holds {module + '.' + name!r}, which is neither a plain value nor a dataclass or named "
                "tuple that is imported already; if you trust the class, pass it to rankwise.serialization.allow"
            )

        def checked(args: tuple[Any, ...], state: Any, items: tuple[Any, ...], entries: dict[Any, Any] | None) -> Any:
            try:
                return maker(args, state, items, entries)
            except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
                raise BadFileError(f"{source}: cannot rebuild a {module + '.' + name!r}: {error}") from error

        return checked

    return resolve
