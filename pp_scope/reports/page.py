"""The look that all reports share: one offline page, in which users' text is always text."""

from __future__ import annotations

import base64
import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import matplotlib.style
from cycler import cycler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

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
    "date.converter": "concise",
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_STYLE_LOCK = threading.Lock()


def render(template: str, **context: Any) -> str:
    """Fill a file of ``templates/`` that extends ``base.html``. Every value is escaped."""
    return _environment().get_template(template).render(version=__version__, **context)


def write_page(path: PathLike, page: str) -> None:
    """Write a rendered page whole. A character that UTF-8 cannot hold, as a broken export may have, becomes "?"."""
    with atomic_write(path, "wb") as handle:
        handle.write(page.encode(errors="replace"))


def chart(draw: Callable[[Any], object], alt: str, size: tuple[float, float] = (4.4, 3.2)) -> Markup:
    """An inline image of what ``draw`` puts on a fresh matplotlib Axes; ``size`` is in inches.

    Charts of the default size stay legible on a phone: put several in a ``<div class="grid">`` rather than
    drawing panels. Pass ``rasterized=True`` to artists with thousands of points, to bound the page's size.
    """
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        warnings.filterwarnings("ignore", "constrained_layout not applied")  # very long labels
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        draw(axes)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log" and axis.isDefault_majfmt:  # the default labels are mathtext
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        buffer = io.StringIO()
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(_NOT_IN_XML.sub(" ", buffer.getvalue()).encode("utf-8", "replace")).decode()
    tag = Markup('<img src="data:image/svg+xml;base64,{}" alt="{}" width="{}" height="{}">')
    return tag.format(encoded, alt, *(round(inches * 104) for inches in size))


def line_chart(lines: Mapping[str, Any], across: str, up: str, colours: Sequence[str] = COLOURS) -> Markup:
    """A `chart` of named lines, each a list of (x, y). Both are shares; or with no title ``across``, x is a date."""

    def draw(axes: Any) -> None:
        drawn = [
            axes.plot(*zip(*points, strict=True), color=own, clip_on=False) or axes.plot([], color=own)
            for points, own in zip(lines.values(), colours, strict=False)
        ]
        if len(lines) > 1:
            axes.legend([line for [line] in drawn], [shorten(name, 20) for name in lines], fontsize=9)
        axes.set(xlabel=across, ylabel=up, ylim=(0, max(0.05, axes.get_ylim()[1])))
        axes.grid(alpha=0.3)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        if across:
            axes.xaxis.set_major_formatter(PercentFormatter(1))

    return chart(draw, f"{up}, against {across.lower() or 'time'}", (4.4, 2.8))


def colour(label: int) -> str:
    """That of the class at this position."""
    return COLOURS[label % len(COLOURS)]


def shorten(text: object, limit: int = 40) -> str:
    """One line of at most ``limit`` characters, for a chart's label or a table's cell."""
    line = " ".join(str(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def number(value: float | None, spec: str = ".3f") -> str:
    """``format(value, spec)`` with a true minus sign, or a dash where there is no value."""
    return "–" if value is None or math.isnan(value) else format(value, spec).replace("-", "−")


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
    environment.globals["colour"] = colour
    return environment
