"""The crate's public items, from the pages that `cargo doc` wrote. Rustdoc's JSON would need a nightly toolchain."""

import html
import json
import os
import re
import subprocess
from pathlib import Path

# Each toolchain shows its own choice of unstable traits.
UNSTABLE = re.compile(r"\b(Freeze|UnsafeUnpin|StructuralPartialEq)\b")


def plain(markup):
    text = html.unescape(re.sub(r"<[^>]+>", "", re.sub(r"<div|</div>", r" \g<0>", markup)))
    text = re.sub(r"\s+", " ", text.replace("ⓘ", "")).strip(" ,")
    return re.sub(r"(?<=\() |,? (?=\))", "", text)


def all_in(markup, pattern):
    return [plain(found) for found in re.findall(pattern, markup, re.DOTALL)]


def section(page, name):
    return "".join(re.findall(f'<h2 id="{name}"(.*?)(?=<h2 id="[a-z-]+" class="[a-z ]*section-header"|$)', page, re.S))


def of_item(page):
    declaration = all_in(page, r'<pre class="rust item-decl">(.*?)</pre>')[0]
    declaration = re.sub(r"Show \d+ \w+ ?", "", declaration)
    if "#[non_exhaustive]" in declaration or "/* private fields */" in declaration:
        # It may grow, so each of its parts is a promise of its own.
        yield declaration.replace("#[non_exhaustive]", "").split("{")[0].strip()
        yield from all_in(page, r'id="structfield\.[^"]*".*?<code>(.*?)</code>')
        for variant in section(page, "variants").split('<section id="variant.')[1:]:
            [name] = all_in(variant, r'<h3 class="code-header">(.*?)</h3>')
            yield name
            yield from (f"{name} {field}" for field in all_in(variant, r'\.field\.[^"]*" class.*?<code>(.*?)</code>'))
    else:
        yield declaration
    for block in section(page, "implementations").split('<h3 class="code-header">')[1:]:
        owner = plain(block.split("</h3>")[0])
        yield from (f"{owner}: {member}" for member in all_in(block, r'<h4 class="code-header">(.*?)</h4>'))
    for name in "trait-implementations", "synthetic-implementations", "foreign-impls", "implementors":
        headers = all_in(section(page, name), r'<h[34] class="code-header">((?:impl|type ).*?)</h[34]>')
        yield from (header for header in headers if " !" not in header and not UNSTABLE.search(header))


def of_manifest(exported):
    """A program names our features, and shares types with the crates that we export."""
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version", "1"]))
    [package] = (each for each in metadata["packages"] if each["name"] == "rankwise")
    yield from (f"feature: {name}" for name in package["features"])
    yield from (f"feature: {name} is on by default" for name in package["features"]["default"])
    shared = (each for each in package["dependencies"] if f"pub use {each['name']};" in exported)
    yield from (f"crate: {each['name']} {each['req']}" for each in shared)


def promises():
    target = Path(os.environ.get("CARGO_TARGET_DIR", "target"))
    root = target / "doc/rankwise"
    exported = all_in((root / "index.html").read_text(), r"<code>(pub use .*?)</code>")
    yield from (f"crate: {line}" for line in exported)
    yield from of_manifest(exported)
    for link in re.findall(r'<li><a href="([^"#]+\.html)">', (root / "all.html").read_text()):
        *modules, page = link.split("/")
        path = "::".join([*modules, page.split(".")[1]])
        yield from (f"{path}: {line}" for line in of_item((root / link).read_text()))
