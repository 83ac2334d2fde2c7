"""Run the examples of the README and the docs, with the pp_scope that this Python has installed.

Each page runs in a process and a folder of its own, which holds the output of `pp-scope demo -o demo`.
Its ```python blocks share their names. They and the `$ ` lines of its ```console blocks run in the page's
order, and each must succeed. Blocks of any other language, such as ```sh, are not run.

With --released, the pages are those of an earlier commit, whose examples must go on working.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE_SECONDS = 900
_BLOCK = re.compile(r"^ *(`{3,})(\w*)[^\n]*\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


class Example(NamedTuple):
    language: str
    line: int
    code: str


def examples(page: Path) -> Iterator[Example]:
    text = page.read_text(encoding="utf-8")
    for block in _BLOCK.finditer(text):
        line, body = text.count("\n", 0, block.start(3)) + 1, textwrap.dedent(block[3])
        if block[2] == "python":
            yield Example("python", line, body)
        elif block[2] == "console":
            for command in _COMMAND.finditer(body):
                yield Example("console", line + body.count("\n", 0, command.start()), command[1])


def released(commit: str, folder: str, current: list[Path]) -> list[Path]:
    """The pages of that commit, without those whose examples all still stand on one of the ``current`` pages."""
    archive = subprocess.run(["git", "archive", commit, "README.md", "docs"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    shown = [{example.code for example in examples(page)} for page in current]
    pages = sorted(Path(folder).rglob("*.md"))
    return [page for page in pages if not any({example.code for example in examples(page)} <= own for own in shown)]


def run_here(page: Path) -> None:
    names = {"__name__": "__main__"}
    for language, line, code in examples(page):
        if language == "python":
            # The blank lines make a traceback point into the page.
            exec(compile("\n" * (line - 1) + code, page, "exec"), names)
            continue
        print(f"$ {code}", flush=True)
        if status := subprocess.run(["bash", "-eo", "pipefail", "-c", code]).returncode:
            sys.exit(f"{page}:{line}: the command ended with status {status}")


def run_apart(page: Path, demo: Path, verbose: bool) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        shutil.copytree(demo, Path(folder, "demo"))
        command = [sys.executable, "-u", str(Path(__file__).resolve()), "--here", str(page)]
        try:
            status = subprocess.call(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=PAGE_SECONDS
            )
            verdict = "FAILED" if status else "ok"
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
        log.seek(0)
        output = log.read().decode(errors="replace") if verbose or verdict != "ok" else ""
    count, seconds = len(list(examples(page))), time.monotonic() - start
    print(f"{output}{verdict}: {os.path.relpath(page)}, {count} example(s), {seconds:.0f} s", flush=True)
    return verdict == "ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, README.md and all of docs/")
    parser.add_argument("-j", "--jobs", type=int, default=2, help="pages at a time; 2 by default")
    parser.add_argument("-v", "--verbose", action="store_true", help="also show what passing pages print")
    parser.add_argument("--released", metavar="COMMIT", help="run that commit's pages, where they have changed")
    parser.add_argument("--here", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        return run_here(options.here)
    for page in options.pages:
        if not page.is_file():
            parser.error(f"{page} is not a file")
    pages = options.pages or [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    pages = [page.resolve() for page in pages if any(examples(page))]
    if not pages:
        sys.exit("none of these pages has an example")
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:
        if options.released:
            pages = released(options.released, tempfile.mkdtemp(dir=folder), pages)
        os.environ.setdefault("PP_SCOPE_CACHE", str(Path(folder, "cache")))
        subprocess.run(["pp-scope", "demo", "-o", "demo"], cwd=folder, stdout=subprocess.DEVNULL, check=True)
        passed = list(pool.map(lambda page: run_apart(page, Path(folder, "demo"), options.verbose), pages))
    if not all(passed):
        sys.exit(f"{passed.count(False)} of {len(pages)} pages failed")


if __name__ == "__main__":
    main()
