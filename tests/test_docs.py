"""The manual: its examples run, its links lead somewhere, and its account of the code is true."""

import ast
import inspect
import re
import shlex
from importlib.util import resolve_name
from pathlib import Path

import pytest
from helpers import ROOT, han
from spacy.cli import app
from typer.testing import CliRunner

from spacy_han import architectures

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page):
    names, count = {}, 0
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        count += 1
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else []:
            command, _, target = line.partition(" > ")
            program, *arguments = shlex.split(command, comments=True)
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert program == "spacy" and result.exit_code == 0, result.output
            if target:
                Path(target).write_text(result.stdout, "utf-8")
    return count


@pytest.mark.slow
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    assert sum(map(run_examples, PAGES)) >= 10
    assert "delivery" in han("explain", "steps/model-best", "The parcel is late.")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_setting_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    builders = [value for name, value in vars(architectures).items() if name.startswith("build_")]
    assert [name for one in builders for name in inspect.signature(one).parameters if f"`{name}`" not in manual] == []


def test_imports_follow_the_layout():
    table = (ROOT / "docs" / "layout.md").read_text("utf-8").split("| --- | --- |\n")[1].split("\n\n")[0]
    rows = {name: i for i, row in enumerate(table.splitlines()) for name in re.findall(r"`(\w+)", row.split("|")[1])}
    for path in set((ROOT / "spacy_han").rglob("*.py")) - {ROOT / "spacy_han" / "__init__.py"}:
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])).split(".")
                if module[0] == "spacy_han" and module[1] != parts[1]:
                    assert rows[module[1]] < max(1, rows[parts[1]]), (path, module)
                assert parts[1] != "nn" or module[0] not in ("spacy", "thinc"), path
