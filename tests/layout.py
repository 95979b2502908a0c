"""Holds src/ to the layers in docs/architecture.md, and refuses files that import each other in a circle.

It reads `use` declarations and `crate::` paths, and follows re-exports to the file that defines a name. Tests are
exempt. So is the circle between a Rust module and its own submodules, which are parts of one thing.
"""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
Name = tuple[str, ...]


def expand(tree: str) -> list[str]:
    """`a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`."""
    if not (found := re.search(r"([\w:]*)\{([^{}]*)\}", tree)):
        return [path.strip() for path in tree.split(",") if path.strip()]
    flat = ",".join(found[1] + path for path in expand(found[2]))
    return expand(tree[: found.start()] + flat + tree[found.end() :])


def rust_files() -> Iterator[tuple[Name, str]]:
    for path in sorted((ROOT / "src").rglob("*.rs")):
        module = tuple(part for part in path.relative_to(ROOT / "src").with_suffix("").parts if part != "mod")
        if module != ("main",) and not any(part.endswith(("tests", "fuzzing")) for part in module):
            code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", path.read_text())[0]
            # To a module that is written inline, `super` is this file.
            code = re.sub(r"(?ms)^\S* ?mod \w+ \{.*?^\}", lambda inline: inline[0].replace("super::", "self::"), code)
            yield () if module == ("lib",) else module, re.sub(r"(?m)^ *//.*", "", code)


def rust_imports() -> dict[Name, set[Name]]:
    files = dict(rust_files())
    brought: dict[Name, dict[str, Name]] = {module: {} for module in files}
    named: dict[Name, list[Name]] = {module: [] for module in files}
    for module, code in files.items():
        declared = [path for tree in re.findall(r"\buse ([^;\"]+);", code) for path in expand(tree)]
        for path in declared + re.findall(r"\b(?:crate|super)(?:::\w+)+\b(?!::)", code):
            path, _, alias = path.partition(" as ")
            parts = path.split("::")
            if parts[0] in ("crate", "self", "super"):
                start = () if parts[0] == "crate" else module[: len(module) - parts.count("super")]
                name = start + tuple(part for part in parts if part not in ("crate", "self", "super", "*"))
                named[module].append(name)
                if name and (alias or path in declared):
                    brought[module][alias or name[-1]] = name

    def defined_in(name: Name) -> Name:
        module = next(name[:length] for length in range(len(name), -1, -1) if name[:length] in files)
        further = brought[module].get(name[len(module)]) if name != module else None
        return defined_in(further) if further and further != name[: len(further)] else module

    return {module: set(map(defined_in, names)) - {module} for module, names in named.items() if module}


def python_imports() -> dict[str, set[str]]:
    """Imports inside functions count too, since they only hide a circle."""
    paths = {path: path.relative_to(ROOT / "python").with_suffix("") for path in ROOT.glob("python/rankwise/**/*.py")}
    modules = {".".join(name.parts).removesuffix(".__init__"): path for path, name in paths.items()}
    imports: dict[str, set[str]] = {module: set() for module in modules}
    for module, path in modules.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names if alias.name != "_native")
                imports[module] |= {name if name in modules else str(node.module) for name in names}
    return {module: imported & modules.keys() - {module} for module, imported in imports.items()}


def circles(imports: dict[str, set[str]]) -> Iterator[str]:
    while True:
        try:
            return graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield "these import each other in a circle: " + " -> ".join(circle)
            imports[circle[0]].remove(circle[1])


def faults() -> Iterator[str]:
    layout = (ROOT / "docs/architecture.md").read_text().split("\n## Layout\n")[1].split("\n## ")[0]
    order = re.findall(r"`(\w+)(?:/|\.rs)`", " ".join(re.findall(r"(?m)^\|([^|]*)\|", layout)))
    rust = rust_imports()
    if unlisted := {module[0] for module in rust} - set(order):
        yield f"the layout in docs/architecture.md lacks {sorted(unlisted)}"
        return
    for module, imported in rust.items():
        for other in sorted(other for other in imported if other and order.index(other[0]) > order.index(module[0])):
            yield f"{'::'.join(module)} imports {'::'.join(other)}, which comes later in docs/architecture.md's layout"
    sideways = {module: {other for other in found if other != module[: len(other)]} for module, found in rust.items()}
    yield from circles({"::".join(module): set(map("::".join, found)) for module, found in sideways.items()})
    yield from circles(python_imports())


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
