import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pp_scope import InputError, ScopeClassifier
from pp_scope.io.documents import parse_page


def test_a_page_is_its_visible_words_and_its_formatting():
    page = parse_page(
        "<html><head><title>CS&nbsp;414</title><style>p {}</style></head><body BGCOLOR='#FFF'>"
        "<script>hidden()</script><!-- unseen --><ul class='a b'><li>Caf&eacute;<li>t<b>w</b>o</ul>"
        "<img src='../icons/ball.gif'></body></html>"
    )
    assert page.text == "CS 414 Café two"
    assert page.formatting == [
        *("head>title", "head>style", "body[bgcolor=#fff]", "body>script", "body>ul", "ul.a", "ul.b"),
        *("ul>li", "ul>li", "li>b", "body>img", "img[src=ball.gif]"),
    ]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("", ""),
        ("plain text, 1 < 2", "plain text, 1 < 2"),
        ("<meta charset='latin-1'><p>naïve 日本", "naïve 日本"),
        ("<font>" * 5000 + "deep", "deep"),
        ("<html><body>one</body></html><p>two", "one two"),
    ],
    ids=["empty", "plain", "wrong charset", "unclosed", "after the end"],
)
def test_broken_markup_loses_no_text(html, text):
    assert parse_page(html).text == text


@given(st.lists(st.sampled_from(["<", ">", "</", "<b", "<p>", "<!--", "='", "&#", "\0", "\ud800", " "])))
def test_any_markup_keeps_the_words_before_it(pieces):
    assert parse_page("word " + "".join(pieces)).text.startswith("word")


def test_a_sites_own_formatting_labels_pages_whose_words_say_nothing():
    texts = [f"<p>{word} page{n}</p>" for word in ("homework", "hobbies") for n in range(10)]
    labels = np.repeat(["course", "student"], 10)
    pages = [
        f"<div class='{style}'>{word}</div>"
        for style, cue in (("blue", "homework"), ("green", "hobbies"))
        for word in (cue, cue, cue, cue, "")
    ]
    model = ScopeClassifier("unseen-fc", local_columns=["html"], options={"html": True})
    scope = model.fit(texts, labels).adapt(pages)
    assert set(scope.local_names) == {"html:body>div", "html:div.blue", "html:div.green"}
    np.testing.assert_allclose(scope.flat_proba[[4, 9]], 0.5)
    assert list(scope.labels[[4, 9]]) == ["course", "student"]
    assert scope.proba[[4, 9]].max(axis=1).min() > 0.55


def test_html_needs_texts():
    with pytest.raises(InputError, match="'html' needs texts"):
        ScopeClassifier("unseen", options={"html": True}).fit(np.eye(4), [0, 1, 0, 1])
