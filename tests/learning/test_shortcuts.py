"""The quicker ways for one text and for many classes give what the general ones do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pp_scope import ScopeClassifier
from pp_scope.features.blocks import places_in, relevance
from pp_scope.learning import views
from tests.support.tickets import tickets, trained
from tests.support.topics import topic_rows


@pytest.mark.parametrize("known", [None, {0: "billing", 1: "technical"}])
def test_one_text_is_served_as_it_is_among_others(known):
    texts = tickets("airline")["text"].tolist()
    predictor = trained().adapt(texts, known_labels=known).predictor
    odd = ["", "?!", "zzyzx", "Refund refund REFUND, please?? $5", "Ｒｅｆｕｎｄ！ 退款 naïve 🙂", "banana" * 9]
    assert predictor._one_text(texts[:1]) is not None
    alone = np.vstack([predictor.predict_proba([text]) for text in texts[:20] + odd])
    assert_allclose(alone, predictor.predict_proba(texts[:20] + odd), atol=1e-6)  # subwords pass through float32


def test_threads_may_make_the_first_look_ups_in_a_shared_index_together():
    codes = np.random.default_rng(0).permutation(200_000)
    with ThreadPoolExecutor(8) as pool:
        for _ in range(5):
            found = pool.map(places_in, [pd.Index(codes)] * 8, [codes[-10:]] * 8)
            assert all(each.tolist() == list(range(199_990, 200_000)) for each in found)


def test_relevance_among_many_classes_is_the_hellinger_distance():
    rng = np.random.default_rng(0)
    held, memberships = rng.random((200, 30)) < 0.1, np.eye(50)[rng.integers(50, size=200)]
    counts = held.T @ memberships
    usual = counts.sum(axis=0) / counts.sum()
    own = (counts + 4 * usual) / (counts.sum(axis=1, keepdims=True) + 4)
    distance = np.linalg.norm(np.sqrt(own) - np.sqrt(usual), axis=1)
    assert_allclose(relevance(sparse.csr_array(1.0 * held), memberships), distance, atol=2e-3)  # its floor is 1e-3


def test_classes_that_are_fitted_a_few_at_a_time_get_the_same_weights(monkeypatch):
    rows = topic_rows("a", [6] * 40, 0, shared=0.3)

    def flat():
        return ScopeClassifier("flat").fit(rows["text"], rows["label"]).predict_flat_proba(rows["text"])

    in_parts = flat()
    monkeypatch.setattr(views, "CLASSES_AT_ONCE", 40)
    assert_allclose(in_parts, flat(), atol=1e-3)  # sums in single precision, in another order
