"""The manual's snippets and links, and its generated reference. Rust snippets are doctests; see the end of lib.rs."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

import rankwise
from launchers import in_fork
from rankwise.speech import DataLoadingConfig

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# Their libraries are slow to import, so test_frameworks.py and test_finetuning.py run these in the jobs that they have.
RUN_ELSEWHERE = {ROOT / "docs/frameworks.md", ROOT / "docs/tutorial.md"}
# As they were before the fixtures changed them, so that the scripts find their Python environment.
VARIABLES = os.environ | {"RANKWISE_PROFILE": "dev"}
FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
# The checks themselves, one of which is running this.
CHECKS = re.compile(r"^launch/(test|lint)\b", re.MULTILINE)
# launch/test has built the programs already. Other features or flags would compile the crate again.
CARGO = """#!/usr/bin/env bash
[[ $1 == build ]] || exec {cargo} "$@"
for word; do
    case ${{last:-}} in
        --bin) [[ -x {built}/$word ]] || exec {cargo} "$@" ;;
        --example) [[ -x {built}/examples/$word ]] || exec {cargo} "$@" ;;
    esac
    last=$word
done
"""


def blocks(page):
    """The language, the code and the line number of each."""
    text = page.read_text()
    return [
        (each[2], textwrap.dedent(each[3]), text.count("\n", 0, each.start()) + 1) for each in FENCED.finditer(text)
    ]


def snippets(language):
    return [
        pytest.param(code, id=f"{page.relative_to(ROOT)}:{line}")
        for page in PAGES
        for kind, code, line in blocks(page)
        if kind == language and page not in RUN_ELSEWHERE
    ]


def run_snippet(code):
    exec(code, {"__name__": "__main__"})


@pytest.fixture
def corpora(corpus):
    """What `rankwise init .` writes, and a few of its clips laid out as LibriSpeech."""
    shutil.copytree(corpus, ".", dirs_exist_ok=True)
    chapter = Path("LibriSpeech/train-clean-100/19/198")
    chapter.mkdir(parents=True)
    for number in range(3):
        shutil.copy(f"audio/train-eng-00{number}.wav", chapter / f"19-198-000{number}.wav")
    (chapter / "19-198.trans.txt").write_text("".join(f"19-198-000{number} SOME WORDS\n" for number in range(3)))
    os.symlink("train-clean-100", "LibriSpeech/dev-clean")


@pytest.mark.parametrize("code", snippets("python"))
def test_python(code, corpora):
    assert in_fork(run_snippet, code)


@pytest.mark.parametrize("script", snippets("sh"))
def test_shell(script, tmp_path_factory):
    os.symlink(ROOT / "launch", "launch")
    tools, built = tmp_path_factory.mktemp("tools"), ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug"
    (tools / "cargo").write_text(CARGO.format(cargo=repr(shutil.which("cargo")), built=repr(str(built))))
    (tools / "cargo").chmod(0o755)
    script = CHECKS.sub(r"ls \g<0> #", script)
    variables = VARIABLES | {"PATH": f"{tools}{os.pathsep}{VARIABLES['PATH']}"}
    done = subprocess.run(["timeout", "900", "bash", "-euc", script], env=variables, text=True, capture_output=True)
    assert done.returncode == 0 and done.stdout, done.stderr


@pytest.mark.parametrize("session", snippets("console"))
def test_console(session, corpora):
    """These commands need data. Those that name a server cannot run here, nor can a long script or what follows it."""
    for command in re.findall(r"^\$ (.*)", session, re.MULTILINE):
        if command.startswith("launch/"):
            assert (ROOT / command.split()[0]).exists()
            return
        elif "://" not in command:
            subprocess.run(["timeout", "600", "bash", "-euc", command], check=True)


@pytest.mark.parametrize("text", snippets("json"))
def test_json(text):
    decoder = json.JSONDecoder()
    while text := text.strip():  # JSON lines hold several values
        text = text[decoder.raw_decode(text)[1] :]


@pytest.mark.parametrize("recipe", snippets("yaml"))
def test_yaml(recipe, monkeypatch, request):
    """Its settings are valid. The corpora that it names need not exist."""
    for name in re.findall(r"\$\{?(?:oc\.env:)?([A-Z_]+)", recipe):
        monkeypatch.setenv(name, "value")
    is_seamless = "docs/recipes.md" in request.node.name
    if not re.search("^train_data:", recipe, re.MULTILINE):
        needed = {} if is_seamless else {"data": "audio", "batch_size": 1, "outputs": "{features: fbank}"}
        recipe += "".join(f"{key}: {value}\n" for key, value in needed.items() if f"\n{key}:" not in f"\n{recipe}")
        recipe = "train_data:\n" + textwrap.indent(recipe, "  ")
    Path("recipe.yaml").write_text(recipe)
    (DataLoadingConfig if is_seamless else rankwise.Loader).from_recipe("recipe.yaml")


def test_no_snippet_is_in_a_language_that_goes_untested():
    doctests = (ROOT / "src/lib.rs").read_text()
    for page in PAGES:
        has_doctests = f'include_str!("../{page.relative_to(ROOT)}")' in doctests
        known = {"python", "sh", "console", "json", "yaml", "text"} | ({"rust"} if has_doctests else set())
        assert {language for language, _, _ in blocks(page)} <= known, page


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative one."""
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text()))
    for link in re.findall(r"\]\(([^)\s]+)\)", prose):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_every_relative_link_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_readme_links_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {readme} <= {target for target, _ in links(readme)}


def test_the_reference_is_what_the_docstrings_say():
    import write_reference  # from tests/api, which is not on the path of the jobs that import this module

    assert write_reference.PAGE.read_text() == write_reference.page(), "run `launch/api reference`"
