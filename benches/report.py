"""The tables and the chart of docs/performance.md."""

import html
import importlib.metadata
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from measure import Figure, Result

PACKAGES = {
    "loader": "torch lhotse webdataset datasets torchcodec transformers soundfile audiocraft av"
    " nvidia-dali-cuda120 mlx-data",
    "replacements": "torch audiocraft fairseq2 lhotse torchaudio litdata safetensors llama-cpp-python",
}
END = "<!-- to here -->"


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 9.95 else f"{number:.1f}" if number >= 0.995 else f"{number:.2g}"


def duration(seconds: float) -> str:
    return f"{rounded(1e3 * seconds)} ms" if seconds >= 1e-4 else f"{rounded(1e6 * seconds)} µs"


def cells(result: Result | Figure) -> list[str]:
    if isinstance(result, Figure):
        return [result.name, result.found]
    return [result.work, result.peer, duration(result.theirs), duration(result.ours), f"{rounded(result.lead)}×"]


def row(result: Result | Figure) -> str:
    """For the terminal, with the target."""
    target = result.limit if isinstance(result, Figure) else f"{result.target:.3g}×"
    return f"| {' | '.join([*cells(result), target])}{'' if result.holds else ', **missed**'} |"


def table(header: list[str], results: Sequence[Result | Figure]) -> list[str]:
    names, *rows = (f"| {' | '.join(each)} |" for each in [header, *map(cells, results)])
    return [names, "|---" * len(header) + "|", *rows, ""]


def hardware(part: str) -> str:
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    cpu = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in first.splitlines())}
    model = f"{cpu.get('model name', 'a processor')} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
    place = " in a virtual machine" if "hypervisor" in cpu.get("flags", "") else ""
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES[part].split())
    return f"Measured on {len(os.sched_getaffinity(0))} cores of {model}{place}, with\n{versions}."


def chart(results: Sequence[Result]) -> str:
    """A bar for each lead, on a logarithmic axis from 1×. It is red where the peer is ahead."""
    label_end, one, decade, height = 470, 560, 120, 18
    bottom, parts = height * len(results) + 6, []
    for power in range(3):
        x = one + decade * power
        parts.append(f'<path d="M{x} 0V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{10**power}×</text>')
    for place, result in enumerate(results):
        y, end = height * place + 6, one + decade * math.log10(result.lead)
        label, colour = html.escape(f"{result.work}: {result.peer}"), "#2a6f97" if result.lead >= 1 else "#c8553d"
        parts.append(f'<text x="{label_end}" y="{y + 10}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{one} {y + 6}H{end:.0f}" stroke="{colour}" stroke-width="12"/>')
        parts.append(f'<text x="{max(end, one) + 4:.0f}" y="{y + 10}">{rounded(result.lead)}×</text>')
    size = f'viewBox="0 0 920 {bottom + 22}" font-family="sans-serif" font-size="11"'
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', background, *parts, "</svg>\n"])


def rewrite(docs: Path, part: str, found: Sequence[Result | Figure]) -> None:
    results, start = [result for result in found if isinstance(result, Result)], f"<!-- launch/bench writes {part} -->"
    (docs / f"performance-{part}.svg").write_text(chart(results))
    lines = [start, "", hardware(part), "", f"![rankwise's speed-up in each comparison](performance-{part}.svg)", ""]
    lines += table(["Work", "Compared with", "Its time", "rankwise's time", "Speed-up"], results)
    lines += [*table(["Scale and memory", "Measured"], [each for each in found if isinstance(each, Figure)]), END]
    page = docs / "performance.md"
    page.write_text(re.sub(f"{start}.*?{END}", lambda _: "\n".join(lines), page.read_text(), flags=re.DOTALL))
