"""Holds a public interface to its stored list: `check.py {rust,python,command} [--record]`.

Each line of a list is one promise, so an addition never changes a line. `--record` adds new lines, and drops none.
"""

import argparse
import importlib
import sys
from pathlib import Path


def problems(interface, record=False):
    stored = Path(__file__).with_name(f"{interface}.txt")
    promised = set(stored.read_text().splitlines())
    found = set(importlib.import_module(f"list_{interface}").promises())
    if record:
        promised |= found
        stored.write_text("".join(f"{line}\n" for line in sorted(promised)))
    broken = [f"promised, and now gone or changed: {line}" for line in sorted(promised - found)]
    advice = f"`launch/api {interface} --record` makes it a promise"
    return broken + [f"new ({advice}): {line}" for line in sorted(found - promised)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interface", choices=["rust", "python", "command"])
    parser.add_argument("--record", action="store_true")
    sys.exit("\n".join(problems(**vars(parser.parse_args()))) or None)
