"""An object as the inert data that a pickle holds of it."""

import copyreg
import dataclasses
import functools
import sys
import types
from typing import Any

import torch

from rankwise.errors import InvalidArgumentError

# The module, name and construction; then the arguments, state, items and entries.
Description = tuple[str, str, str, Any, Any, Any, list[tuple[Any, Any]]]


def integer_bytes(number: int) -> bytes:
    return number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True)


def integer_from(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _name_of(thing: Any) -> tuple[str, str]:
    module, name = thing.__module__, thing.__qualname__
    if getattr(sys.modules.get(module), name, None) is not thing:
        raise InvalidArgumentError(f"cannot save {module}.{name}, which is not at the top level of its module")
    return module, name


@functools.lru_cache(256)
def _name_if_plain(cls: type) -> tuple[str, str] | None:
    """For a dataclass whose pickle is just its `__dict__`, as cached items' are."""
    hooks = {
        "__reduce__",
        "__reduce_ex__",
        "__getstate__",
        "__getnewargs__",
        "__getnewargs_ex__",
        "__slots__",
        "__new__",
    }
    is_plain = dataclasses.is_dataclass(cls) and not any(hooks & vars(base).keys() for base in cls.__mro__[:-1])
    return _name_of(cls) if is_plain and cls not in copyreg.dispatch_table else None


def describe(value: Any) -> Description | torch.Tensor:
    kind: Any = type(value)
    if name := _name_if_plain(kind):
        return *name, "New", (), vars(value) or None, (), []
    if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
        return value
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return *_name_of(value), "Reference", (), None, (), []
    if isinstance(value, torch.dtype):
        return "torch", str(value).removeprefix("torch."), "Reference", (), None, (), []
    if hasattr(type(value), "_rankwise_stand_in"):
        _, (module, name, fields), state = value.__reduce_ex__(2)
        return module, name, "New", fields, state, (), []
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(2)
    if isinstance(reduced, str) or reduced[0] is copyreg.__newobj_ex__:  # type: ignore[attr-defined]
        raise InvalidArgumentError(f"cannot save a {type(value).__name__}")
    maker, args, state, items, entries = (reduced + (None, None, None))[:5]
    if maker is copyreg.__newobj__:  # type: ignore[attr-defined]
        return *_name_of(args[0]), "New", args[1:], state, items or (), list(entries or ())
    return *_name_of(maker), "Call", args, state, items or (), list(entries or ())
