"""Each page's commands and Python run, in order, and the manual's links and generated page are current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from tests.manual_files import write_manual_files
from tinycc.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
TEXT = {page: page.read_text(encoding="utf-8") for page in PAGES}
MANUAL = "\n".join(TEXT.values())
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
NAMED_FILE = re.compile(r"(?:/\*|#) ([\w-]+\.\w+)(?: \*/)?\n")
NOT_RUN = re.compile(r"scripts/|pip |(\.venv/bin/)?python |.* OPTIONS$")
"""Installers, and runs that take minutes or need public data. CI or other tests run all but the last."""


@pytest.fixture(scope="module")
def manual_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    write_manual_files(folder)
    return folder


def steps(page):
    """The page's blocks as pairs of a file to save and its text, or of None and a command."""
    for number, (language, text) in enumerate(BLOCK.findall(TEXT[page])):
        if named := NAMED_FILE.match(text):
            yield named[1], text
        elif language == "python":
            yield f"block{number}.py", text
            yield None, f"python {'-m pytest -q ' * ('def test_' in text)}block{number}.py"
        elif language == "sh":
            yield from ((None, line) for line in text.splitlines() if not NOT_RUN.match(line))


@pytest.mark.parametrize("page", [x for x in PAGES if any(steps(x))], ids=lambda page: page.stem)
def test_a_page_works_as_written(tmp_path, manual_files, page):
    folder = shutil.copytree(manual_files, tmp_path / "über all")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for file, text in steps(page):
        if file:
            (folder / file).write_text(text, encoding="utf-8")
            continue
        result = subprocess.run(text, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{text}\n{result.stdout}{result.stderr}"


def test_every_option_of_compile_is_described():
    options = {
        name for x in typer.main.get_command(app).commands["compile"].params for name in x.secondary_opts or x.opts
    }
    assert [name for name in options if name.startswith("--") and name not in MANUAL] == []


def test_links_lead_somewhere():
    links = [(page, link) for page, text in TEXT.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in TEXT[PAGES[0]]] == []


def test_the_operators_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "operators_page.py"))
    assert TEXT[script["PAGE"]] == script["page"](), "run python scripts/operators_page.py"
