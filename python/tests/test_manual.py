"""The snippets of the README and of docs/. Rust's are run as doctests, and as `examples/batches.rs`."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from launchers import run

ROOT = Path(__file__).parents[2]
# The frameworks are slow to import, so that page's snippets run in the job that tests them.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/frameworks.md"})]
# As they were before the fixtures changed them, so that the scripts find their Python environment.
VARIABLES = os.environ | {"RANKWISE_PROFILE": "dev"}


def snippets(language):
    return [code for page in PAGES for code in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", snippets("python"), ids=lambda code: code.splitlines()[-1].strip())
def test_python(code, corpus):
    shutil.copytree(corpus, ".", dirs_exist_ok=True)
    assert run("alone", "-c", code)


@pytest.mark.parametrize("script", snippets("sh"), ids=lambda script: script.split()[0])
def test_shell(script):
    os.symlink(ROOT / "launch", "launch")
    script = re.sub("launch/test .*", "", script)  # which is what runs this
    command = ["timeout", "900", "bash", "-euc", script]
    done = subprocess.run(command, env=VARIABLES, text=True, capture_output=True)
    assert done.returncode == 0 and done.stdout, done.stderr
