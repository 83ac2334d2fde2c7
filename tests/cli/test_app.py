"""What all commands share: a quick start, the cache, and failures as one line."""

import errno
import os
import subprocess
import sys
from unittest import mock

import pytest

from pp_scope.cli.app import COMMANDS, use_compilation_cache
from pp_scope.cli.common import note, print_json, progress
from pp_scope.errors import InputError
from tests.support.cli import refusal, run

IMPORTED = """
import sys
from pp_scope.cli.app import app

for lines in sys.argv[1:]:
    for line in lines.splitlines():
        app(line.split(), standalone_mode=False)
    print("imported:", *{name.partition(".")[0] for name in sys.modules})
"""


def test_each_command_imports_only_what_it_uses(demo, tmp_path):
    """One process runs them all, the lightest first. The demo fits, predicts and scores."""
    helps = "\n".join(f"{name} --help" for name in ("", *COMMANDS))
    predict = f"predict {demo}/model.ppscope {demo}/new.csv --scope scope --jobs 2 -o out.csv"
    command = [sys.executable, "-c", IMPORTED, helps, predict, "demo"]
    lines = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.splitlines()
    helping, predicting, fitting = (set(line.split()) for line in lines if line.startswith("imported:"))
    assert "click" in helping and not helping & {"jax", "sklearn", "pandas", "scipy"}
    assert "jax" in predicting and not predicting & {"sklearn", "matplotlib", "jinja2", "joblib"}
    assert "sklearn" in fitting and not fitting & {"numpyro", "arviz", "dask", "distributed"}


def test_the_cache_is_a_private_folder_unless_turned_off_or_chosen_already(tmp_path):
    def setting(**environment):
        with mock.patch.dict(os.environ, environment | {"HOME": str(tmp_path)}, clear=True):
            use_compilation_cache()
            return os.environ.get("JAX_COMPILATION_CACHE_DIR")

    folder = setting()
    assert folder.startswith(str(tmp_path)) and os.stat(folder).st_mode & 0o077 == 0  # noqa: PTH116
    assert setting(PP_SCOPE_CACHE="") is None
    assert setting(JAX_COMPILATION_CACHE_DIR="mine") == "mine"
    (tmp_path / "file").touch()
    assert setting(PP_SCOPE_CACHE=str(tmp_path / "file")) is None


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "error: interrupted"),
        (MemoryError(), 1, "error: out of memory"),
        (OSError(errno.ENOSPC, "No space left on device", "m"), 1, "error: m: No space left on device"),
        (KeyError("x"), 1, "error: unexpected KeyError: 'x' (set PP_SCOPE_DEBUG=1 for the traceback)"),
    ],
)
def test_any_failure_is_one_line_and_a_status(tmp_path, monkeypatch, error, status, message):
    monkeypatch.delenv("PP_SCOPE_DEBUG", raising=False)
    with mock.patch("pp_scope.batch.training.read_table", side_effect=error):
        assert refusal("fit", "train.csv", "-o", tmp_path / "m", status=status) == message


def test_bad_usage_is_one_line_with_a_suggestion():
    assert "--scope" in refusal("predict", "m", "d", "-o", "o", "--scop", "x")
    assert "see pp-scope fit --help" in refusal("fit", "train.csv")
    assert "No such command" in refusal("fitt")
    assert "Start with" in run("--help").stdout


def test_a_files_content_cannot_command_the_terminal(capsys):
    note("a\x1b[2Jb\nc")
    assert capsys.readouterr().err == "a\\x1b[2Jb c\n"


def test_steps_within_steps_share_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Predicting", 4) as advance:
        advance(3)
        with progress("Embedding"):
            pass
    assert "3/4" in capsys.readouterr().err


def test_json_is_strict(capsys):
    print_json({"gap": float("nan")})
    assert capsys.readouterr().out.split() == ["{", '"gap":', "null", "}"]


def test_pythons_arguments_are_shown_as_the_commands_own_flags(tmp_path):
    error = InputError("give `date_order='dmy'`, `no_quotes=True` or `scopes`, and not `draws`")
    with mock.patch("pp_scope.batch.training.read_table", side_effect=error):
        line = refusal("fit", "train.csv", "-o", tmp_path / "m")
    assert line == "error: give --date-order dmy, --no-quotes or --scope, and not `draws`"
