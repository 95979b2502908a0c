"""Which objects a file may hold, and how each is made.

A file gives names and data. A name is only looked up among the modules that are imported already, and what is called is
always this module's choice.
"""

import collections
import dataclasses
import pathlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from rankwise import _audiocraft
from rankwise.errors import BadFileError, RefusedClassError

# From the arguments, state, items and entries.
Maker = Callable[[tuple[Any, ...], Any, tuple[Any, ...], dict[Any, Any] | None], Any]

allowed_everywhere: dict[tuple[str, str], type] = {}


def _expect(value: Any, *kinds: type) -> Any:
    """Only exact types, so that no method of the file's choosing runs on what it made."""
    if type(value) not in kinds:
        raise TypeError(f"it is made from a {type(value).__name__}")
    return value


def _dtype(args: tuple[Any, ...], state: Any, *_: Any) -> np.dtype[Any]:
    # numpy trusts a pickled state, so only the byte order is taken from it.
    dtype: np.dtype[Any] = np.dtype(_expect(args[0], str))
    if dtype.kind not in "biufcSU":
        raise RefusedClassError(f"numpy's dtype {args[0]!r} is refused; only numbers and strings are rebuilt")
    return dtype if state is None else dtype.newbyteorder(_expect(_expect(state, tuple)[1], str))


def _elements(data: object, dtype: Any) -> np.ndarray[Any, Any]:
    if not issubclass(type(dtype), np.dtype):
        raise TypeError("it has no dtype")
    return np.frombuffer(_expect(data, bytes), dtype) if _expect(data, bytes) else np.empty(0, dtype)


def _array(args: tuple[Any, ...], state: Any, *_: Any) -> np.ndarray[Any, Any]:
    _, shape, dtype, is_fortran, data = _expect(state, tuple)
    sizes = [_expect(size, int) for size in _expect(shape, tuple)]
    return _elements(data, dtype).reshape(sizes, order="F" if _expect(is_fortran, bool) else "C").copy(order="K")


def _scalar(args: tuple[Any, ...], *_: Any) -> object:
    elements = _elements(args[1], args[0])
    return elements[0] if len(elements) else elements.dtype.type()


def _set_state(made: object, state: Any) -> None:
    """As pickle does for a class with no `__setstate__`."""
    fields, slots = state if type(state) is tuple else (state, None)
    if fields is not None:
        made.__dict__.update(_expect(fields, dict))
    for name, value in ({} if slots is None else _expect(slots, dict)).items():
        if not isinstance(getattr(type(made), name, None), types.MemberDescriptorType):
            raise TypeError(f"it has no slot {name!r}")
        object.__setattr__(made, name, value)


def _filled(make: Callable[..., Any]) -> Maker:
    def maker(args: tuple[Any, ...], state: Any, items: tuple[Any, ...], entries: dict[Any, Any] | None) -> Any:
        made = make(*args)
        # Through the class, since a state can put anything on the object itself.
        if items:
            type(made).extend(made, items)
        for key, value in (entries or {}).items():
            type(made).__setitem__(made, key, value)
        if state is not None:
            _set_state(made, state)
        return made

    return maker


def _from(make: Callable[..., Any], *kinds: tuple[type, ...]) -> Maker:
    """Each argument has one of its `kinds`; the last serve all that follow."""
    return _filled(lambda *args: make(*(_expect(arg, *kinds[min(n, len(kinds) - 1)]) for n, arg in enumerate(args))))


def _parameter(data: torch.Tensor, requires_grad: bool, hooks: object, state: Any = None) -> torch.nn.Parameter:
    made = torch.nn.Parameter(data, requires_grad)
    _set_state(made, state)
    return made


def _bytearray(data: bytes | str = b"", codec: object = None) -> bytearray:
    """Protocol 2 holds it as text. The codec is not the file's to choose, since finding one imports it."""
    return bytearray(data.encode("latin-1") if isinstance(data, str) else data)


def _ordered(pairs: list[Any] | None = None) -> collections.OrderedDict[Any, Any]:
    return collections.OrderedDict(_expect(pair, list, tuple) for pair in pairs or [])


_NONE = type(None)
_PARAMETER = _from(_parameter, (torch.Tensor,), (bool,), (collections.OrderedDict, _NONE), (dict, tuple, _NONE))
_CALLS: dict[tuple[str, str], Maker] = {
    **{("builtins", kind.__name__): _from(kind, (list, tuple)) for kind in (set, frozenset)},
    **{("builtins", kind.__name__): _from(kind, (int, float, _NONE)) for kind in (complex, range, slice)},
    ("builtins", "bytearray"): _from(_bytearray, (bytes, str)),
    ("collections", "OrderedDict"): _from(_ordered, (list,)),
    ("collections", "Counter"): _from(collections.Counter, (dict,)),
    ("collections", "deque"): _from(collections.deque, (list, tuple), (int, _NONE)),
    ("collections", "defaultdict"): _from(collections.defaultdict, (type, _NONE)),
    **{("pathlib", name): _from(pathlib.Path, (str,)) for name in ("Path", "PosixPath")},
    **{("pathlib", name): _from(pathlib.PurePosixPath, (str,)) for name in ("PurePath", "PurePosixPath")},
    **{("pathlib", name): _from(pathlib.PureWindowsPath, (str,)) for name in ("WindowsPath", "PureWindowsPath")},
    ("numpy", "dtype"): _dtype,
    ("numpy.core.multiarray", "_reconstruct"): _array,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("torch", "Size"): _from(lambda sizes: torch.Size([_expect(size, int) for size in sizes]), (tuple,)),
    ("torch", "device"): _from(torch.device, (str,), (int,)),
    ("torch._utils", "_rebuild_parameter"): _PARAMETER,
    ("torch._utils", "_rebuild_parameter_with_state"): _PARAMETER,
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
    if any({"__call__", "__del__"} & vars(base).keys() for base in cls.__mro__):
        return None  # it would run by itself, or wherever a state put it in place of a method
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):

        def make(*args: Any) -> Any:
            if len(args) != len(cls._fields):
                raise TypeError(f"it has {len(args)} fields, and the class has {len(cls._fields)}")
            return tuple.__new__(cls, args)

        return lambda args, *_: make(*args)
    if not dataclasses.is_dataclass(cls) and (cls.__module__, cls.__name__) not in _audiocraft.RECORDS:
        return None
    if cls.__new__ is not object.__new__:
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

    vars(maker)["plain"] = cls if cls.__dictoffset__ else None
    return maker


def _find(module: str, name: str, construction: str, allowed: dict[tuple[str, str], type]) -> Maker | None:
    if cls := allowed.get((module, name)):
        return _trusted(cls, construction)
    # Not getattr, which makes a lazy module import.
    loaded = sys.modules.get(module)
    found = (
        object.__getattribute__(loaded, "__dict__").get(name) if issubclass(type(loaded), types.ModuleType) else None
    )
    module = _MODULES.get(module, module)
    name = _BUILTINS.get(name, name) if module == "builtins" else name
    if construction == "Call":
        return _CALLS.get((module, name))
    if construction == "Reference":
        plain = found if type(found) is torch.dtype else _REFERENCES.get((module, name))
        return None if plain is None else lambda *_: plain
    found = found if issubclass(type(found), type) else _audiocraft.stand_in(module, name)
    return found and _record(found)


def resolver(source: object, allow: Iterable[type] = ()) -> Callable[[str, str, str], tuple[Maker, type | None]]:
    """What the core asks for each class in `source`: its maker, and the class if the core may just give it a dict."""
    extra = {(cls.__module__, cls.__qualname__): cls for cls in allow}

    def resolve(module: str, name: str, construction: str) -> tuple[Maker, type | None]:
        maker = _find(module, name, construction, allowed_everywhere | extra)
        if maker is None:
            raise RefusedClassError(
                f"{source} holds {module + '.' + name!r}, which is neither a plain value nor a dataclass or named "
                "tuple of plain data that is imported already; if you trust the class, pass it to "
                "rankwise.serialization.allow"
            )

        def checked(args: tuple[Any, ...], state: Any, items: tuple[Any, ...], entries: dict[Any, Any] | None) -> Any:
            try:
                return maker(args, state, items, entries)
            except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
                raise BadFileError(f"{source}: cannot rebuild a {module + '.' + name!r}: {error}") from error

        return checked, vars(maker).get("plain")

    return resolve
