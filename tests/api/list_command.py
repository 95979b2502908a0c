"""The installed command's arguments, flags, defaults and choices, from its help."""

import re
import subprocess
import sys


def help_of(*command):
    arguments = [sys.executable, "-m", "rankwise", *command, "-h"]
    return subprocess.run(arguments, check=True, text=True, capture_output=True).stdout


def of_command(*command):
    text, name = help_of(*command), " ".join(["rankwise", *command])
    [usage] = re.findall(f"Usage: {name} (.*)", text)
    required = re.sub("<.*?>", "_", re.sub(r"\[.*?] ?", "", usage))
    yield f"{name} requires {required}".strip()
    for short, flag, value, about in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)( <)?(.*(?:\n {8,}[^ -].*)*)", text, re.M):
        yield from (f"{name} {spelling}{' _' if value else ''}" for spelling in (short, flag) if spelling)
        yield from (f"{name} {flag} defaults to {default}" for default in re.findall(r"\[default: (.*?)]", about))
        for choices in re.findall(r"\[possible values: (.*?)]", about):
            yield from (f"{name} {flag} {choice}" for choice in choices.split(", "))
    listed = "".join(re.findall(r"Commands:\n(.*?)\n\n", text, re.DOTALL))
    for inner in set(re.findall(r"^  ([\w-]+)", listed, re.MULTILINE)) - {"help"}:
        yield from of_command(*command, inner)


def promises():
    return of_command()
