"""The installed package's public names, and each parameter with its place and default."""

import dataclasses
import importlib
import inspect
import pkgutil
import re

import rankwise


def is_public(name):
    return not name.startswith("_") or name in {"__init__", "__call__", "__iter__", "__len__", "__getitem__"}


def of_function(path, function):
    parameters = inspect.signature(function).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    yield f"{path} requires ({', '.join(each.name for each in named if each.default is each.empty)})"
    for place, each in enumerate(parameters):
        spelt = re.sub(r" at 0x\w+", "", str(each.replace(annotation=each.empty)))
        at = "only at" if each.kind == each.POSITIONAL_ONLY else "at"
        yield f"{path} takes {spelt}" + ("" if each.kind >= each.KEYWORD_ONLY else f" {at} {place}")


def of_class(path, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rankwise")]
    yield from (f"{path} is a {base.__name__}" for base in kind.__mro__[1:-1] if is_public(base.__name__))
    if issubclass(kind, tuple):
        yield f"{path} unpacks into {', '.join(kind._fields)}"
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names = fields.union(*(vars(base).keys() | inspect.get_annotations(base).keys() for base in ours))
    for name in filter(is_public, names):
        yield from of_value(f"{path}.{name}", getattr(kind, name, None))


def of_value(path, value):
    yield path
    if inspect.isclass(value) and value.__module__.startswith("rankwise"):
        yield from of_class(path, value)
    elif inspect.isfunction(value) or inspect.ismethod(value):
        yield from of_function(path, value)


def promises():
    names = [f"rankwise.{each.name}" for each in pkgutil.iter_modules(rankwise.__path__) if is_public(each.name)]
    for module in map(importlib.import_module, ["rankwise", *names]):
        for name in module.__all__:
            yield from of_value(f"{module.__name__}.{name}", getattr(module, name))
