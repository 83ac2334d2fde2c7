"""The look that all reports share: one offline page, in which users' text is always text."""

from __future__ import annotations

import base64
import io
import re
import threading
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import matplotlib.style
import pandas as pd
from cycler import cycler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pp_scope.io.output import PathLike, atomic_write
from pp_scope.version import __version__

#: Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
GREY = "#8a939e"

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so every script that it knows is legible
    "svg.hashsalt": "pp_scope",
    "text.parse_math": False,
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.prop_cycle": cycler(color=COLOURS),
    "legend.frameon": False,
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STYLE_LOCK = threading.Lock()


def render(template: str, **context: Any) -> str:
    """Fill a file of ``templates/`` that extends ``base.html``. Every value is escaped."""
    return _environment().get_template(template).render(version=__version__, **context)


def write_page(path: PathLike, page: str) -> None:
    """Write a rendered page whole. A character that UTF-8 cannot hold, as a broken export may have, becomes "?"."""
    with atomic_write(path) as handle:
        handle.write(page.encode(errors="replace"))


def chart(draw: Callable[[Any], object], alt: str, size: tuple[float, float] = (4.4, 3.2)) -> Markup:
    """An inline image of what ``draw`` puts on a fresh matplotlib Axes; ``size`` is in inches.

    Charts of the default size stay legible on a phone: put several in a ``<div class="grid">`` rather than
    drawing panels. Pass ``rasterized=True`` to artists with thousands of points, to bound the page's size.
    """
    # Matplotlib warns of very long labels, and of glyphs that it lacks but the browser has.
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=size, layout="constrained")
        draw(figure.subplots())
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(_NOT_IN_XML.sub(" ", buffer.getvalue()).encode("utf-8", "replace")).decode()
    tag = Markup('<img src="data:image/svg+xml;base64,{}" alt="{}" width="{}" height="{}">')
    return tag.format(encoded, alt, *(round(inches * 104) for inches in size))


def line_chart(lines: dict[str, Any], **titles: str) -> Markup:
    """A `chart` of shares: a line before adapting, if any, and one after. ``titles`` names two fields of its points."""
    (x, across), (y, up) = titles.items()

    def draw(axes: Any) -> None:
        for name, own in zip(reversed(lines), (COLOURS[0], GREY), strict=False):
            axes.plot(x, y, data=pd.DataFrame(lines[name], columns=[x, y]), color=own, label=name)
        if len(lines) > 1:
            axes.legend()
        axes.set(xlabel=across, ylabel=up, xlim=(0, 1), ylim=(0, max(0.05, axes.get_ylim()[1])))
        axes.grid(alpha=0.3)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))

    return chart(draw, f"{up}, against: {across}", (4.4, 2.8))


def colour(label: int) -> str:
    """That of the class at this position."""
    return COLOURS[label % len(COLOURS)]


def shorten(text: object, limit: int = 40) -> str:
    """One line of at most ``limit`` characters, for a chart's label or a table's cell."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def number(value: float | None, spec: str = ".3f") -> str:
    """``format(value, spec)`` with a true minus sign, or a dash where there is no value."""
    return "–" if pd.isna(value) else format(value, spec).replace("-", "−")


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("pp_scope.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shorten": shorten, "number": number, "counted": counted}
    environment.globals |= {"colour": colour, "line_chart": line_chart}
    return environment
