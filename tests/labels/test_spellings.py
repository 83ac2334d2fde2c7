"""When two spellings are one label, when a cell has none, and what a cell's tags are."""

import numpy as np
import pandas as pd
import pytest

from pp_scope.errors import InputError
from pp_scope.features.alignment import Alignment
from pp_scope.features.labels import class_shares, class_weights, labels_by_row, read_scopes, training_labels
from pp_scope.features.outside import OutsideArguments
from pp_scope.spellings import Classes, class_of_each, read_tags


def classes_of(labels, exact=None):
    notes = []
    found = class_of_each(labels, "y", notes.append, exact)
    return [found[label] for label in labels], " ".join(notes)


@pytest.mark.parametrize(
    ("usual", "other", "is_told"),
    [
        ("1", "1.0", False),
        ("billing", "billing\u200b", False),
        ("billing", "\u00a0billing ", False),
        ("café", "cafe\u0301", False),
        ("billing", '["billing"]', False),
        ("billing", "BILLING", True),
        ("billing", "Billing.", True),
        ("billing", "ｂｉｌｌｉｎｇ", True),
        ("sign in", "Sign_In", True),
        ("True", "TRUE", True),
        ("1", "+1", True),
        ("1", "1,0", True),
        ("1", "1.000000000000000000e+00", True),
    ],
)
def test_spellings_of_one_label(usual, other, is_told):
    found, told = classes_of([other, usual, usual, "else"])
    assert found == [usual, usual, usual, "else"] and ("`exact_labels=True`" in told) == is_told
    assert len(set(classes_of([usual, other], exact=True)[0])) == 1 + is_told


@pytest.mark.parametrize("pair", [["hid", "hId"], ["a", "A"], ["A", "A*"], ["paypal", "PayPal"]])
def test_a_difference_that_may_be_meant_is_kept_until_the_user_says(pair):
    found, told = classes_of(pair)
    assert found == pair and "`exact_labels=False`" in told
    assert classes_of(pair, exact=True) == (pair, "")
    assert len(set(classes_of(pair, exact=False)[0])) == 1


@pytest.mark.parametrize("labels", [["C", "C#", "C++"], ["A", "A-", "A+"], ["1", "-1", "01", "1.1", "1.10"], [*".,:"]])
def test_labels_that_differ_stay_apart_and_find_themselves(labels):
    assert classes_of(labels, exact=False) == (labels, "")
    assert [Classes(labels).find(f" {label}") for label in labels] == list(range(len(labels)))


@pytest.mark.parametrize("gap", ["", " ", "\u200b", "#N/A", "#VALUE!", "#DIV/0!", "<NA>", "\\N", "[]", "[null]"])
def test_cells_with_no_label(gap):
    assert classes_of(["a", gap, "b"]) == (["a", None, "b"], "")


@pytest.mark.parametrize("word", ["NA", "None", "null", "N/A", "nan"])
def test_a_word_for_a_gap_may_be_a_class_but_not_beside_numbers(word):
    found, told = classes_of(["EU", word, "APAC"])
    assert found[1] == word and "`exact_labels=False`" in told
    assert classes_of(["EU", word, "APAC"], exact=False)[0][1] is classes_of(["0", word, "1"])[0][1] is None
    assert Classes(["EU", "APAC"]).is_no_label(word) and not Classes(["EU", word]).is_no_label(word)


@pytest.mark.parametrize(
    ("label", "classes"),
    [
        ("-1", [1, -1]),
        ("TRUE", [False, True]),
        ("1", [False, True]),
        ("2", [1.0, 2.0]),
        (2.0, ["1", "2"]),
        ("hId", ["hid", "hId"]),
        (["Billing"], ["technical", "billing"]),
        ("1.0", ["1", "1.0"]),  # as an earlier release fitted them
        ("#N/A", ["a", "#N/A"]),
    ],
)
def test_a_label_finds_a_class_of_any_type(label, classes):
    assert Classes(classes).find(label) == 1


def test_near_misses():
    known = Classes(["billing", "bug", "tier 1", "type a", "relevant", "typical", "house", "sign in"])
    slips = {"biling": "billing", "bililng": "billing", "Billink": "billing", "bugs": "bug", "signin": "sign in"}
    assert {label: known.near_miss(label) for label in slips} == slips
    assert not any(map(known.near_miss, ["tier 2", "tier 11", "type b", "irrelevant", "atypical", "mouse", "bag"]))


@pytest.mark.parametrize(
    "cells",
    [
        [["login", "billing", "login"], {"billing"}, [], None],
        [np.array(["login", "billing"]), ("billing",), (), np.nan],
        ['["login", "billing"]', "['billing']", "[]", ""],
        ["['login' 'billing']", "billing", "[]", "#N/A"],
        ["login; billing", "billing;", "[]", " "],
        ["[login, billing]", "[billing]", "[]", ""],
        ['{login,"billing"}', "{billing}", "{}", ""],
        ["('login', 'billing')", "('billing',)", "[]", ""],
        ["login|billing", "billing", "[]", ""],
        ["login, billing", "billing", "[]", ""],
    ],
)
def test_tags_as_users_have_them(cells):
    assert read_tags(cells, where="y", note=pytest.fail) == [["billing", "login"], ["billing"], [], None]


def test_tags_in_repeated_columns_and_in_several_spellings():
    notes, columns = [], (["food, drink; Billing", "billing", ""], ["", "billing", ""])
    assert read_tags(*columns, where="y", note=notes.append) == [["billing", "food, drink"], ["billing"], None]
    assert len(notes) == 1


def test_training_labels_in_python():
    rows = Alignment(5)
    labels, present = training_labels([["billing"], ["Billing"], [], ["bug"], ["billing"]], rows)
    assert labels.tolist() == ["billing", "billing", "bug", "billing"] and present.tolist() == [1, 1, 0, 1, 1]
    assert training_labels(pd.Series([[1], [], [0]]), Alignment(3))[0].dtype.kind == "i"
    for y in ([["a", "b"], ["a"], ["b"]], ['["a", "b"]', "a", "b"], ["a; b", "a", "b"]):
        with pytest.raises(InputError, match="--tags"):
            training_labels(y, Alignment(3))


def test_every_argument_reads_a_label_alike():
    classes, rows = np.array(["billing", "sign_in"]), Alignment(4)
    assert list(labels_by_row(["Sign in", "#N/A", ["BILLING"], "null"], classes, rows, "y")) == [
        "sign_in",
        None,
        "billing",
        None,
    ]
    assert class_shares({"Sign-In": 3, "Billing": 1}, classes).tolist() == [1, 3]
    assert class_weights({"Sign In": 3}, classes, np.ones(2)).tolist() == [1, 3]
    assert read_scopes(["7.0", 7, "7\u200b", "#N/A"], rows)[0].tolist() == ["7", "7", "7", ""]
    assert not rows.notices
    assert len(set(read_scopes(["North", "north", "South", "South"], rows)[0])) == 3
    assert "'North' and 'north'" in str(rows.notices[0])


def proba_of(classes, scores):
    rows = Alignment(len(scores))
    return OutsideArguments(scores).read(np.array(classes), rows).proba[0].tolist(), rows.notices


@pytest.mark.parametrize("name", ["prob_billing", "billing_score", "P(Billing)", "probBilling", "is billing"])
def test_a_lone_column_goes_by_the_class_in_its_name(name):
    for scores in (pd.DataFrame({name: [0.75]}), pd.Series([0.75], name=name)):
        assert proba_of(["billing", "technical"], scores) == ([0.75, 0.25], [])
        assert proba_of(["account", "billing"], scores) == ([0.25, 0.75], [])


@pytest.mark.parametrize("name", ["not_billing", "billing_vs_technical", "p_bill"])
def test_a_lone_column_whose_name_does_not_tell_is_refused(name):
    with pytest.raises(InputError, match="name each column as its class"):
        proba_of(["billing", "technical"], pd.DataFrame({name: [0.75]}))


def test_columns_go_by_name_whatever_stands_around_the_class():
    assert proba_of(["not spam", "spam"], pd.DataFrame({"spam_llm": [0.75], "not_spam_llm": 0.25}))[0] == [0.25, 0.75]
    assert proba_of([-1, 1], pd.DataFrame({"p_-1": [0.75]}))[0] == [0.75, 0.25]
    assert proba_of(["a", "b"], pd.DataFrame([[0.25, 0.75]])[1]) == ([0.25, 0.75], [])
    assert "numbered 0" in str(proba_of([0, 1], pd.DataFrame([[0.25, 0.75]])[0])[1][0])
    assert proba_of([0, 1], pd.DataFrame({"churn": [0.75]}))[0] == [0.25, 0.75]


def test_numbered_columns_name_classes_that_are_sorted_as_text():
    classes, scores = sorted(map(str, range(12))), np.eye(12)[[2]]
    assert proba_of(classes, pd.DataFrame(scores)) == ([float(name == "2") for name in classes], [])
    assert "have no names" in str(proba_of(classes, scores)[1][0])


def test_an_answer_may_be_introduced_or_be_the_one_class_of_a_sentence():
    answers = ["Answer: billing", '{"label": "Bug"}', "The category is **bug**.", "This is about billing, I'd say"]
    answers += ["It is not about billing", "It is about billing and a bug", "billing team", "Is it a bug?"]
    outside = OutsideArguments(labels=answers).read(np.array(["billing", "bug"]), Alignment(8))
    assert outside.answers.tolist() == [0, 1, 1, 0, -1, -1, -1, -1]


def test_free_answers_do_not_silently_become_classes():
    with pytest.raises(InputError, match=r"900 different answers.*`classes`"):
        OutsideArguments(labels=[f"ticket {row // 2} is about billing" for row in range(1800)]).classes()
    for odd in ("null", "I think it is a bug", "Verdict: bug", "It's a bug", "Looks like billing"):
        given, rows = OutsideArguments(labels=["bug", "billing", odd]), Alignment(3)
        given.read(given.classes(), rows)
        assert "`classes`" in str(rows.notices[0])
