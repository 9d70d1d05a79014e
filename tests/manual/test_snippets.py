"""Runs the manual's snippets, offline, in a folder of the small files of ``samples.py``.

A page's Python snippets are one script, and its shell snippets another, which finds the page's C
snippet as ``app.c``. A comment on the line above a snippet can mark it: see ``is_run``.
"""

import ast
import contextlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from hybridnet import cpu
from tests.manual import samples
from tests.manual.pages import PAGES, ROOT, snippets

EMULATED = "run on an emulated GPU"
NARROW = "run if the CPU has bf16 and int8"
UNCHECKED_LANGUAGES = {"csharp", "matlab", "text"}
RUN_PYTHON = """
import sys
from tests.manual.samples import given
globals().update(given())
exec(compile(sys.argv.pop(), sys.argv.pop(), "exec"))
"""


def is_run(snippet):
    if snippet.mark == NARROW:
        return {"bf16", "int8"} <= set(cpu.precisions("cpu"))
    assert snippet.mark in ("", EMULATED) or snippet.mark.startswith("not run: ")
    return snippet.mark in ("", EMULATED)


def chosen(page, language):
    return [x for x in snippets(page) if x.language == language and is_run(x)]


def pages_with(language):
    pages = [page for page in PAGES if chosen(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def script(parts):
    """Join snippets, each at the line number that it has in its page."""
    text = ""
    for part in parts:
        text += "\n" * (part.line - text.count("\n")) + part.code
    return text


@pytest.fixture(scope="module")
def sample_folder(tmp_path_factory):
    pytest.importorskip("onnx")
    folder = tmp_path_factory.mktemp("samples")
    with contextlib.chdir(folder):
        samples.write_all()
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture(scope="module")
def search_path(tmp_path_factory):
    """This checkout's commands, whichever are installed, and then this environment's programs."""
    folder = tmp_path_factory.mktemp("bin")
    commands = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    for name, entry in commands.items():
        code = "from {} import {} as main\nraise SystemExit(main())".format(*entry.split(":"))
        (folder / name).write_text(f"#!/usr/bin/env python\n{code}\n")
        (folder / name).chmod(0o755)
    return os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])


@pytest.fixture
def run(sample_folder, search_path, tmp_path):
    shutil.copytree(sample_folder, tmp_path, symlinks=True, dirs_exist_ok=True)

    def run(command, parts):
        is_emulated = any(x.mark == EMULATED for x in parts)
        if is_emulated:
            pytest.importorskip("numba")
        environment = os.environ | {
            "PATH": search_path,
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent / "stand_ins"), str(ROOT)]),
            "PYTHONDONTWRITEBYTECODE": "",  # Or each of many processes compiles the package.
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_CACHE": str(tmp_path / "no-cache"),
            "STAND_IN_HUB": str(tmp_path / "hub"),
            "STAND_IN_GPU": "1" * is_emulated,
        }
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr

    return run


@pages_with("python")
def test_python_runs(page, run):
    parts = chosen(page, "python")
    run([sys.executable, "-c", RUN_PYTHON, page, script(parts)], parts)


@pages_with("sh")
def test_commands_run(page, run, tmp_path):
    parts = chosen(page, "sh")
    for program in chosen(page, "c"):
        (tmp_path / "app.c").write_text(program.code)
    for mark in dict.fromkeys(x.mark for x in parts):  # The emulator is slow to start.
        alike = [x for x in parts if x.mark == mark]
        run(["bash", "-eux", "-o", "pipefail", "-c", script(alike), page], alike)


@pages_with("diff")
def test_patches_apply(page):
    subprocess.run(["git", "apply", "--check", page], cwd=ROOT, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_snippet_goes_unchecked(page):
    found = snippets(page)
    assert 2 * len(found) == page.read_text(encoding="utf-8").count("```")
    for snippet in found:
        if snippet.language == "python":
            ast.parse(script([snippet]), page)
        elif snippet.language == "sh":
            subprocess.run(["bash", "-n", "-c", script([snippet]), page], check=True)
        elif snippet.language == "c":
            assert chosen(page, "c") == [snippet] and "cc app.c" in script(chosen(page, "sh"))
        else:
            assert snippet.language in {"diff", *UNCHECKED_LANGUAGES}, f"line {snippet.line}"
