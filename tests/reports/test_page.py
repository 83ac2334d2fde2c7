import base64
import re
from xml.etree import ElementTree

import matplotlib

from pp_scope.reports.page import chart, number, render, shorten
from tests.support.browser import open_report

AWKWARD = [r"$\frac{1$ and $2", "<b>&amp;", "नमस्ते 你好", "bell\x07"]


def texts_in(image):
    svg = base64.b64decode(re.search(r"base64,([^\"]+)", image)[1])
    return [node.text for node in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_labels_in_a_chart_stay_text_and_settings_stay_unchanged():
    with matplotlib.rc_context({"text.usetex": True}):
        before = repr(matplotlib.rcParams)
        image = chart(lambda axes: axes.barh(AWKWARD, [1, 10, 100, 1000], log=True), 'a "chart"')
        assert repr(matplotlib.rcParams) == before
    assert set(AWKWARD[:3]) <= set(texts_in(image))
    assert 'alt="a &#34;chart&#34;"' in image


def test_filters():
    assert [number(-0.25, ".0%"), number(None), number(float("nan"))] == ["−25%", "–", "–"]
    assert shorten("one\n two three", 9) == "one two …"


def test_the_base_page_opens_offline(tmp_path):
    path = tmp_path / "page.html"
    path.write_text(render("base.html"), encoding="utf-8")
    with open_report(path) as page:
        assert page.locator(".brand").evaluate("node => getComputedStyle(node).fontWeight") == "600"
