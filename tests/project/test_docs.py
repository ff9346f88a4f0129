"""The manual: its examples run, its links lead somewhere, and its account of the code is true."""

import ast
import graphlib
import inspect
import re
import shlex
from importlib.metadata import distribution
from importlib.util import resolve_name
from itertools import starmap
from pathlib import Path

import pytest
from helpers import ROOT, han
from spacy.cli import app
from typer.testing import CliRunner

from spacy_han.model.branches import encoder
from spacy_han.pipeline import schedule

CONTENTS = (ROOT / "README.md").read_text("utf-8").partition("## Manual")[2]
PAGES = [ROOT / "README.md", *(ROOT / name for name in re.findall(r"\((docs/.*?)\)", CONTENTS))]
BUILDERS = [entry for entry in distribution("spacy-han").entry_points if entry.name.startswith("spacy-han.")]


NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e-\d+)?%?"
# The tests give these pages a random encoder, so their commands print the same lines about other numbers and texts.
WITH_ENCODERS = {"few-labels.md", "distilling.md", "choosing.md"}


def run_commands(code):
    printed = ""
    for line in re.findall(r"^[^#\n].*", code, re.M):
        command, _, target = line.partition(" > ")
        program, *arguments = shlex.split(command, comments=True)
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert program == "spacy" and result.exit_code == 0, result.output
        if target:
            Path(target).write_text(result.stdout, "utf-8")
        printed += result.stdout
    return printed


def is_same_number(shown, printed):
    """Counts must be equal. Other numbers may differ in their last places, as they do between processors."""
    if shown == printed or not re.search("[.e%]", shown):
        return shown == printed
    return float(shown.rstrip("%")) == pytest.approx(float(printed.rstrip("%")), rel=0.03, abs=0.03)


def is_same_line(shown, printed, exact):
    if re.sub(NUMBER, "#", shown).split() != re.sub(NUMBER, "#", printed).split():
        return False
    pairs = zip(re.findall(NUMBER, shown), re.findall(NUMBER, printed), strict=True)
    return not exact or all(starmap(is_same_number, pairs))


def assert_shows(page, shown, printed):
    remaining = iter(printed.splitlines())
    for line in shown.splitlines():
        is_exact = page.name not in WITH_ENCODERS
        if line.strip(".") and (is_exact or not line.startswith(" ")):
            assert any(is_same_line(line, other, is_exact) for other in remaining), f"{page.name}: {line}\n{printed}"


def run_examples(page):
    """Run a page's blocks, and check each block of text that directly follows commands against their output."""
    names, count = {}, 0
    blocks = r"^```(sh|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    for language, code, shown in re.findall(blocks, page.read_text("utf-8"), re.S | re.M):
        count += 1
        if language == "python":
            exec(code, names)
        else:
            assert_shows(page, shown, run_commands(code))
    return count


def test_a_wrong_output_on_a_page_is_noticed():
    assert_shows(PAGES[0], "...\nAccuracy 65.83% on 240 rows", "Read 240 rows\nAccuracy 65.42% on 240 rows")
    for printed in "Accuracy 60.00% on 240 rows", "Accuracy 65.83% on 241 rows", "Recall 65.83% on 240 rows":
        with pytest.raises(AssertionError):
            assert_shows(PAGES[0], "Accuracy 65.83% on 240 rows", printed)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::spacy_han.errors.HanWarning")
def test_the_examples_run(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "default_encoders", lambda lang: [str(tiny_encoder)])  # The real ones are slow.
    monkeypatch.setattr(schedule, "_MAX_EPOCHS", 5)  # The samples are easy, and the pages train many times.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    assert sum(map(run_examples, PAGES)) >= 10
    assert "delivery" in han("explain", "steps/model-best", "The parcel is late.")


def test_the_readme_lists_every_page_of_the_manual():
    assert sorted(PAGES[1:]) == sorted((ROOT / "docs").glob("*.md"))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("entry", BUILDERS, ids=lambda entry: entry.name)
def test_every_setting_is_in_its_docstring_and_its_own_part_of_the_manual(entry):
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    own = re.findall(rf"^#+ `{entry.name}`\n(.*?)^#|^(\| `{entry.name}`.*?)$", manual + "\n#", re.S | re.M)
    section = "".join(map("".join, own))
    if "exclusive_classes" in inspect.signature(entry.load()).parameters:
        section += manual.split("## Settings of both classifiers")[1].split("\n#")[0]
    docstring = inspect.getdoc(entry.load())
    assert section and docstring
    for name in inspect.signature(entry.load()).parameters:
        assert f"`{name}`" in section and f"\n{name}: " in docstring, name


def test_imports_follow_the_layout():
    table = (ROOT / "docs" / "layout.md").read_text("utf-8").split("| --- | --- |\n")[1].split("\n\n")[0]
    rows = {name: i for i, row in enumerate(table.splitlines()) for name in re.findall(r"`(\w+)", row.split("|")[1])}
    for path in set((ROOT / "spacy_han").rglob("*.py")) - {ROOT / "spacy_han" / "__init__.py"}:
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1])).split(".")
                if module[0] == "spacy_han":
                    for part in set(module[1:2] or [alias.name for alias in node.names]) - {parts[1]}:
                        assert rows[part] < max(1, rows[parts[1]]), (path, part)
                assert parts[1] != "nn" or module[0] not in ("spacy", "thinc"), path


def test_no_files_import_each_other_in_a_circle():
    paths = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in (ROOT / "spacy_han").rglob("*.py")}
    imports = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                module = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                own = (f"{module}.{alias.name}" for alias in node.names)
                imports[name.removesuffix(".__init__")] |= {one if one in imports else module for one in own}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(paths)
