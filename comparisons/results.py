"""Results are small JSON files; the tables of README.md, here, and of the manual are generated from them."""

from __future__ import annotations

import argparse
import json
import platform
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib.style
from joblib import cpu_count
from matplotlib.figure import Figure

RESULTS = Path(__file__).resolve().parent / "results"
DOCS = RESULTS.parents[1] / "docs"
GREY, LIGHT_BLUE, BLUE, ORANGE = "#8a939e", "#56b4e9", "#0072b2", "#d55e00"
_STYLE = {
    "svg.hashsalt": "pp_scope",
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
}


def save(name: str, result: dict[str, Any]) -> None:
    """Write results/<name>.json, with the versions and hardware that produced it."""
    environment = {package: version(package) for package in ("jax", "numpy", "scikit-learn", "scipy")}
    environment |= {
        "python": platform.python_version(),
        "machine": f"{cpu_count()} {platform.machine()} core{'s' * (cpu_count() > 1)}",
    }
    RESULTS.mkdir(exist_ok=True)
    text = json.dumps(result | {"environment": environment}, indent=1, ensure_ascii=False)
    text = re.sub(r"\[\n[^\[\]{}]*\]", lambda found: re.sub(r"\n *", " ", found[0]), text)  # a list to a line
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")


def load(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text(encoding="utf-8"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table. Floats get two decimals; pass strings for anything else."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in line) + " |"
        for line in lines
    )


def lowest_in_bold(figures: Sequence[float | None]) -> list[str]:
    """A row's figures to two decimals. A missing one is blank."""
    least = round(min(figure for figure in figures if figure is not None), 2)
    return ["" if x is None else f"**{x:.2f}**" if round(x, 2) == least else f"{x:.2f}" for x in figures]


def publish(page: str, block: str, markdown: str) -> None:
    """Replace what stands between ``<!-- block -->`` and ``<!-- /block -->`` in docs/<page>."""
    path = DOCS / page
    pattern = re.compile(rf"(<!-- {block} -->).*?(<!-- /{block} -->)", re.DOTALL)
    text, found = pattern.subn(lambda m: f"{m[1]}\n\n{markdown}\n\n{m[2]}", path.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{path} has no block named {block}")
    path.write_text(text, encoding="utf-8")


def show(block: str, markdown: str) -> None:
    """`publish` to every page that has this block: README.md here, the project's own, and those of the manual."""
    pages = RESULTS.parent / "README.md", DOCS.parent / "README.md", *DOCS.rglob("*.md")
    for page in [page for page in pages if f"<!-- {block} -->" in page.read_text(encoding="utf-8")] or pages[:1]:
        publish(str(page), block, markdown)


@contextmanager
def figure(name: str, xlabel: str = "", columns: int = 4) -> Iterator[Any]:
    """The axes of docs/figures/NAME.svg, whose legend has so many columns."""
    with matplotlib.style.context(["default", _STYLE]):
        page = Figure(figsize=(7.2, 3.2), layout="constrained")
        axes = page.subplots()
        yield axes
        axes.set(xlabel=xlabel, ylabel="Test error, %", ylim=(0, None))
        axes.grid(axis="y", color="#e4e8ec")
        page.legend(loc="outside upper center", ncols=columns)
        page.savefig(DOCS / "figures" / f"{name}.svg", metadata={"Date": None})


def command(name: str, about: str | None, measure: Callable[[], dict[str, Any]], write: Callable[[], None]) -> None:
    """A comparison's command line: measure, store the result as ``name``, and ``write`` its tables."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--publish-only", action="store_true", help="rewrite the tables from the stored results")
    if not parser.parse_args().publish_only:
        started = time.perf_counter()
        save(name, measure() | {"seconds": round(time.perf_counter() - started)})
    write()
