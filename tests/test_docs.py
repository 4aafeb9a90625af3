"""The manual's commands run, and its links and generated page are current."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from tinycc.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]
TEXT = {page: page.read_text(encoding="utf-8") for page in PAGES}
MANUAL = "\n".join(TEXT.values())


def run_beside_examples(folder, *arguments):
    (folder / "examples").symlink_to(ROOT / "examples")
    result = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("command", re.findall(r"(?m)^tinycc \w+ examples/.*$", MANUAL))
def test_commands_on_the_example_model(tmp_path, command):
    run_beside_examples(tmp_path, "-m", *shlex.split(command))


@pytest.mark.parametrize(
    "code", [x for x in re.findall(r"(?s)```python\n(.*?)```", MANUAL) if "examples/" in x], ids=len
)
def test_python_on_the_example_model(tmp_path, code):
    run_beside_examples(tmp_path, "-c", code)


def test_every_option_of_compile_is_described():
    options = {
        name for x in typer.main.get_command(app).commands["compile"].params for name in x.secondary_opts or x.opts
    }
    assert [name for name in options if name.startswith("--") and name not in MANUAL] == []


def test_links_lead_somewhere():
    links = [(page, link) for page, text in TEXT.items() for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_the_operators_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "operators_page.py"))
    assert TEXT[script["PAGE"]] == script["page"](), "run python scripts/operators_page.py"
