"""Run the command line in this process, which spares each test the import of JAX."""

import pandas as pd
from click.testing import CliRunner

from pp_scope.cli.app import app

PROBA = ["p_billing", "p_technical"]
WRITTEN = 1e-8  # Probabilities are written with nine significant digits.


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def refusal(*arguments, status=2):
    """The one line that a command refuses with."""
    result = run(*arguments, status=status)
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ") and not result.stdout
    return line


def read_csv(path):
    """Text stays as typed, and probabilities become numbers."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    return frame.astype({name: float for name in frame if name.startswith("p_")})
