"""The tokeniser, and whole models in other scripts."""

import unicodedata
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pp_scope import ScopeClassifier
from pp_scope.features.tokens import tokenise, tokenise_all


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Re: the FARE, x_y 2nd!", "re the fare x y 2nd"),
        ("किराया वापस कीजिए।", "किराया वापस कीजिए"),
        ("ভাড়া ফেরত দিন", unicodedata.normalize("NFKC", "ভাড়া ফেরত দিন")),
        ("Cafe\u0301 CAFÉ", "café café"),
        ("Straße ΟΔΟΣ οδος", "strasse οδοσ οδοσ"),
        ("退还票价", "退 还 票 价 退还 还票 票价"),
        ("wifi坏了", "wifi 坏 了 坏了"),
        ("환불 요청", "환불 요청"),
        ("ＷｉＦｉ\u00a0re\u00adfund", "wifi refund"),
        ("ok👍\ufe0f", "ok 👍"),
        ("half \ud83d an emoji\x00", "half an emoji"),
        (" \n?!", ""),
    ],
    ids=ascii,
)
def test_words(text, words):
    assert tokenise(text) == words.split()


@given(st.lists(st.text() | st.text("aB1 .\n\x1c"), min_size=1, max_size=6))
@example(["", "a", "", "b a", "?"])
@example([""])
def test_many_texts_at_once_give_the_words_of_each(texts):
    ids, starts, words = tokenise_all(texts)
    assert [words[ids[start:end]].tolist() for start, end in pairwise(starts)] == list(map(tokenise, texts))
    assert words.is_unique and "" not in words


@given(st.text())
def test_composed_and_decomposed_text_give_the_same_words(text):
    assert tokenise(unicodedata.normalize("NFD", text)) == tokenise(unicodedata.normalize("NFC", text))


@given(st.text(st.characters(max_codepoint=127)))
def test_the_fast_path_for_ascii_agrees_with_the_general_one(text):
    assert [*tokenise(text), "é"] == tokenise(text + " é")
    assert [word.lower() for word in tokenise(text, fold=False)] == tokenise(text)


@pytest.mark.parametrize(
    ("billing", "technical", "unseen", "space"),
    [("किराया", "ख़राब", "छात्रवृत्ति", " "), ("ভাড়া", "ত্রুটি", "বৃত্তি", " "), ("退款", "故障", "学费", "")],
    ids=["Hindi", "Bengali", "Chinese"],
)
def test_a_model_learns_an_unseen_word_in_another_script(billing, technical, unseen, space):
    model = ScopeClassifier(C=10.0, strength=0.8).fit([billing, technical] * 5, ["billing", "technical"] * 5)
    scope = model.adapt([billing + space + unseen] * 4 + [technical] * 5 + [unseen])
    assert scope.features().set_index("feature").loc[unseen, "favours"] == "billing"
    assert scope.proba[-1, 0] > scope.flat_proba[-1, 0]


def test_a_mark_among_the_reasons_is_quoted():
    texts = [f"w{row}" + "!" * (row % 2) for row in range(40)]
    assert ": “!”" in ScopeClassifier().fit(texts, [0, 1] * 20).adapt(["new !", "w0"]).reasons(0)
