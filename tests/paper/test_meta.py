import numpy as np
import pandas as pd
import pytest

from pp_scope import InputError, ScopeClassifier, load
from pp_scope.features import meta
from pp_scope.features.tokens import tokenise_all


def counted(wanted, texts, word):
    counts, names = meta.source(wanted).count(texts, tokenise_all(texts), pd.Index([word], dtype=object))
    return {name: count for name, count in zip(names, counts.toarray()[0], strict=True) if count}


def test_context_stops_at_three_words_and_at_the_end_of_a_text():
    texts = ["before", "far shipped tons of rye to", "", "rye to port", "after"]
    assert counted("context", texts, "rye") == {
        **dict.fromkeys(["shipped", "tons", "of", "shipped tons", "tons of", "port", "to port"], 1),
        "to": 2,
    }


@pytest.mark.parametrize(
    ("wanted", "word", "expected"),
    [
        ("capitalisation", "opec", {"UPPER CASE": 1, "Capitalised": 1, "lower case": 1}),
        ("capitalisation", "mccoy", {"mIxed case": 1}),
        ("capitalisation", "1987", {}),
        ("capitalisation", "école", {"Capitalised": 1}),
        ("shape", "cs414", {"X9": 1}),
        ("shape", "mccoy", {"XxXx": 1}),
        ("affixes", "mccoy", {"mc-": 1, "mcc-": 1, "-oy": 1, "-coy": 1}),
        ({"cartels": ["OPEC"], "people": ["Ann McCoy"]}, "opec", {"cartels": 3}),
        ({"cartels": ["OPEC"], "people": ["Ann McCoy"]}, "mccoy", {"people": 1}),
        (lambda tokens, place: f"after {tokens[place - 1]}", "1987", {"after in": 1}),
    ],
)
def test_each_source_describes_a_word_as_written(wanted, word, expected):
    assert counted(wanted, ["OPEC, Opec and opec met McCoy in 1987", "École CS414"], word) == expected


def syllables(number):
    return "".join("bdfgklmnpr"[int(digit)] + "a" for digit in f"{number:03}")


def is_long(tokens, position):
    return ["long" if len(tokens[position]) > 6 else "short"]


#: A source, and how to spell a word of the class "yes" so that only this source can tell.
SOURCES = [
    ("context", "tons of {}".format),
    ("capitalisation", str.title),
    ("shape", "{}7".format),
    ("affixes", "{}itis".format),
    ({"drugs": [syllables(n) for n in (*range(30), 900)]}, str),
    (is_long, "{}zz".format),
]


def trained(source, spell):
    texts = [spell(syllables(n)) for n in range(30)] + [syllables(n) for n in range(30, 60)]
    model = ScopeClassifier("context", options={"meta_features": [source], "min_scope_rows": 1})
    return model.fit(texts, ["yes"] * 30 + ["no"] * 30)


@pytest.mark.filterwarnings("ignore:the scope shares no word")
@pytest.mark.parametrize(("source", "spell"), SOURCES)
def test_a_source_gives_a_new_word_the_weight_of_those_like_it(source, spell):
    scope = trained(source, spell).adapt([spell(syllables(900)), syllables(901)])
    marked, plain = scope.network.prior_mean
    assert marked > 0 >= plain
    assert scope.proba[0, 1] > scope.flat_proba[0, 1]


def test_the_regression_can_be_read():
    model = trained("capitalisation", str.title)
    means = model.model_.paper.means
    assert means.names[0][means.weights[:, model.classes_ == "yes"].argmax()] == "Capitalised"


@pytest.mark.filterwarnings("ignore:the scope shares no word")
def test_word_lists_are_saved_and_functions_are_refused(tmp_path):
    model, texts = trained(*SOURCES[4]), [syllables(900), syllables(901)]
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(texts), model.predict_proba(texts))
    with pytest.raises(InputError, match="function"):
        trained(*SOURCES[5]).save(tmp_path / "other")
