"""The manual's examples run, its links lead somewhere, and its list of keys is the declared one."""

import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import pytest

from lzero_ext.algorithms.base import ALGORITHMS
from zoo.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def examples(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def blocks(language):
    return [pytest.param(code, id=path.name) for path, text in PAGES.items() for code in examples(language, text)]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if '("runs/walker")' in code:
        main(["train", str(ROOT / "zoo/box2d/bipedalwalker/config.py"), *tiny])
    Path("example.py").write_text(code, encoding="utf-8")
    with mock.patch.dict(ALGORITHMS):  # one example adds to them
        runpy.run_path("example.py")


@pytest.mark.parametrize("code", blocks("sh"))
@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_commands_are_accepted(code, tmp_path, monkeypatch, capsys):
    """Each is resolved but not trained. The set-up before `&&` is what `.ci/run` does."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    commands = re.findall(r"python -m (zoo[^#\n]*)", code)
    assert commands
    for module, *words in map(shlex.split, commands):
        monkeypatch.setattr("sys.argv", [module, *words, "--print-config"])
        runpy.run_module(module, run_name="__main__", alter_sys=True)
        shown = capsys.readouterr()
        assert ("eval_freq" in shown.out, shown.err) == (True, "")


@pytest.mark.parametrize("code", blocks("console"))
def test_commands_run(code, zoo, tiny):
    """On a short run of the walker, or on the manual's own environment. Training on that is cut short."""
    Path("chase.py").write_text(examples("python", PAGES[ROOT / "docs/own-environment.md"])[0], encoding="utf-8")
    Path("nim.py").write_text(examples("python", PAGES[ROOT / "docs/games.md"])[0], encoding="utf-8")
    Path("mail.txt").write_text(examples("task", PAGES[ROOT / "docs/reward-machines.md"])[0], encoding="utf-8")
    if "runs/walker" in code:
        zoo("train", ROOT / "zoo/box2d/bipedalwalker/config.py", *tiny)
    for line in code.splitlines():
        status, shown = zoo(
            *shlex.split(line.removeprefix("python -m zoo")), *tiny * bool(re.search("train (chase|nim).py", line))
        )
        assert (status, "warning" in shown) == (0, False), shown


def test_links_lead_to_files():
    links = [path.parent / link for path, text in PAGES.items() for link in re.findall(r"\]\(([^)#:]+)[)#]", text)]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_the_list_of_keys_is_up_to_date():
    assert PAGES[ROOT / "docs/keys.md"] == runpy.run_path(str(ROOT / "docs/write_keys.py"))["format_page"]()
