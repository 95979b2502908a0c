"""Writes docs/python.md from the package's docstrings. It reads the source, so nothing has to be built or imported."""

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/python.md"
# What most users need comes first, and the other modules follow by name.
FIRST = ["rankwise", "rankwise.distrib", "rankwise.integrations", "rankwise.serialization", "rankwise.errors"]
SPECIAL_METHODS = {"__iter__", "__len__"}
HEADER = """# Python reference

<!-- `launch/api reference` writes this page. Edit the docstrings in python/rankwise instead. -->

This page lists the package's public functions and classes. [The loader](loader.md) describes the settings and the
fields of a batch, and the [glossary](glossary.md) explains the terms. Your editor can show the type annotations."""

Definition = ast.FunctionDef | ast.ClassDef


@functools.cache
def source_of(module: str) -> str:
    path = ROOT / "python" / module.replace(".", "/")
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()


@functools.cache
def tree_of(module: str) -> ast.Module:
    return ast.parse(source_of(module))


def public_modules() -> list[str]:
    paths = (ROOT / "python/rankwise").glob("[a-z]*")
    found = {f"rankwise.{path.stem}" for path in paths if path.suffix == ".py" or path.is_dir()}
    return FIRST + sorted(found - set(FIRST))


def exported(module: str) -> list[str]:
    statements = (node for node in tree_of(module).body if isinstance(node, ast.Assign))
    names = next(ast.literal_eval(node.value) for node in statements if ast.unparse(node.targets[0]) == "__all__")
    return [name for name in names if name != "__version__"]


def find(module: str, name: str) -> tuple[str, Definition] | None:
    """The definition and its module, following imports within the package."""
    for node in tree_of(module).body:
        if isinstance(node, Definition) and node.name == name:
            return module, node
    for node in ast.walk(tree_of(module)):
        is_ours = isinstance(node, ast.ImportFrom) and (node.module or "").startswith("rankwise.")
        if is_ours and any(alias.name == name for alias in node.names):
            return find(node.module, name)
    return None


def prose(node: ast.Module | Definition, name: str) -> str:
    if not (text := ast.get_docstring(node)):
        raise SystemExit(f"{name} is public, and has no docstring")
    return re.sub(r"docs/([\w/]+\.md)", r"[\1](\1)", text)


def parameters(function: ast.FunctionDef) -> str:
    """Without `self`, and without annotations, many of which name private aliases."""
    arguments = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, |$)", "", ast.unparse(arguments))


def decorators(node: Definition) -> set[str]:
    return {ast.unparse(each).split("(")[0] for each in node.decorator_list}


def members(module: str, kind: ast.ClassDef) -> Iterator[ast.stmt]:
    """Its own, and those of bases that have no entry on the page."""
    yield from kind.body
    for base in kind.bases:
        name = ast.unparse(base)
        if (found := find(module, name)) and not any(name in exported(each) for each in public_modules()):
            yield from members(*found)


def fields(module: str, kind: ast.ClassDef) -> Iterator[str]:
    """Each annotated attribute, with its default and its `#:` comment."""
    lines = source_of(module).splitlines()
    for node in kind.body:
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            default = f" = {default_of(module, node.value)}" if node.value else ""
            annotation = ast.unparse(node.annotation).replace("_Path", "PathLike")
            comment = lines[node.lineno - 2].partition("#: ")[2]
            yield f"- `{name}: {annotation}{default}` {comment}".rstrip()


def default_of(module: str, value: ast.expr) -> str:
    """A module's constant is spelt out, and so is a dataclass's factory."""
    constants = {ast.unparse(node.targets[0]): node.value for node in tree_of(module).body if hasattr(node, "targets")}
    spelt = ast.unparse(constants.get(ast.unparse(value), value))
    return re.sub(r"field\(default_factory=(\w+)\)", r"\1()", spelt)


def method_title(kind: ast.ClassDef, method: ast.FunctionDef) -> str | None:
    if method.name.startswith("_") and method.name not in SPECIAL_METHODS:
        return None
    return f"{kind.name}.{method.name}" + ("" if "property" in decorators(method) else f"({parameters(method)})")


def of_class(path: str, module: str, kind: ast.ClassDef) -> Iterator[str]:
    methods = [node for node in members(module, kind) if isinstance(node, ast.FunctionDef)]
    if made := next((method for method in methods if method.name == "__init__"), None):
        yield f"`{kind.name}({parameters(made)})`"
    yield prose(kind, path)
    if path.startswith("rankwise.errors."):
        yield f"It derives from {', '.join(f'`{ast.unparse(base)}`' for base in kind.bases)}."
    if listed := "\n".join(fields(module, kind)):
        yield listed
    for method in methods:
        # A method with no docstring is left out if it may override a base's, which is documented there.
        if (title := method_title(kind, method)) and (ast.get_docstring(method) or not kind.bases):
            yield f"#### `{title}`"
            yield prose(method, title)


def of_module(module: str) -> Iterator[str]:
    yield f"## `{module}`"
    yield prose(tree_of(module), module)
    for name in sorted(exported(module), key=lambda name: name != "Loader"):
        path = f"{module}.{name}"
        if (found := find(module, name)) is None:
            raise SystemExit(f"{path} is in __all__, and is neither a function nor a class")
        home, node = found
        yield f"### `{path.removeprefix('rankwise.')}`"
        if isinstance(node, ast.ClassDef):
            yield from of_class(path, home, node)
        else:
            yield f"`{name}({parameters(node)})`"
            yield prose(node, path)


def page() -> str:
    modules = public_modules()
    contents = " · ".join(f"[`{module}`](#{module.replace('.', '')})" for module in modules)
    return "\n\n".join([HEADER, contents, *(part for module in modules for part in of_module(module))]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
