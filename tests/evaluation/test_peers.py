from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

from pp_scope.evaluation import peers
from pp_scope.evaluation.peers import switches, transductive_margins


def bridged(n_classes):
    """Each class has an old word and a new one. The scope's last rows hold only the new one."""
    old, new = np.eye(2 * n_classes)[:n_classes], np.eye(2 * n_classes)[n_classes:]
    rows = np.vstack([np.tile(old, (10, 1)), np.tile(old + new, (10, 1)), np.tile(new, (3, 1))])
    rows = sparse.csr_matrix(normalize(rows))
    return peers.Matrices(rows[: 10 * n_classes], np.tile(np.arange(n_classes), 10), rows[10 * n_classes :])


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "peer", [peers.self_training, peers.label_spreading, peers.em_naive_bayes, peers.transductive_svm]
)
def test_a_peer_carries_labels_over_to_new_words(peer, n_classes):
    proba = peer(bridged(n_classes))
    np.testing.assert_allclose(proba.sum(axis=1), 1)
    np.testing.assert_array_equal(proba.argmax(axis=1), np.tile(np.arange(n_classes), 13))


def test_the_tsvm_finds_the_labelling_that_enumeration_does():
    """Two bands, and two labelled points so placed that the inductive boundary clips both.

    The search is local: where the boundary cuts deep into the bands, it can stay there.
    """
    train, positive, C = np.array([[1.0, 1.0], [-1.0, -1.0]]), np.array([True, False]), 1.0
    scope = np.array([[x, y] for y in (1.0, -1.0) for x in (-1.1, -0.3, -0.1, 0.1, 1.1)])
    both = np.vstack([train, scope])

    def objective(chosen):
        signs = np.where(np.r_[positive, np.isin(np.arange(10), chosen)], 1, -1)
        svm = SVC(kernel="linear", C=C).fit(both, signs)
        return (svm.coef_**2).sum() / 2 + C * np.maximum(1 - signs * svm.decision_function(both), 0).sum()

    best = min(combinations(range(10), 5), key=objective)
    assert tuple(np.flatnonzero(SVC(kernel="linear", C=C).fit(train, positive).predict(scope))) != best
    margins = transductive_margins(peers.Matrices(train, positive * 1, scope), 1, C)
    assert tuple(np.flatnonzero(margins > 0)) == best


def test_each_switch_lowers_the_loss_and_keeps_the_class_shares():
    random = np.random.default_rng(0)
    margins, guess = random.normal(size=200), random.random(200) < 0.3
    after = guess.copy()
    after[switches(margins, guess)] ^= True
    before_loss, after_loss = (np.maximum(1 - np.where(g, margins, -margins), 0).sum() for g in (guess, after))
    assert after.sum() == guess.sum() and after_loss < before_loss
    assert not len(switches(margins, after))


def test_em_naive_bayes_is_a_fixed_point_of_scikit_learns():
    random = np.random.default_rng(0)
    truth = np.arange(90) % 3
    rows = sparse.csr_matrix(random.poisson(random.gamma(2, 0.2, (3, 12))[truth]).astype(float))
    data = peers.Matrices(rows[:30], truth[:30], rows[30:])
    proba = peers.em_naive_bayes(data, smoothing=0.5, scope_weight=0.4)
    refitted = MultinomialNB(alpha=0.5).fit(
        sparse.vstack([data.train, *[data.scope] * 3]),
        np.r_[data.labels, np.repeat(range(3), 60)],
        sample_weight=np.r_[np.ones(30), 0.4 * proba.T.ravel()],
    )
    np.testing.assert_allclose(refitted.predict_proba(data.scope), proba, atol=1e-4)  # EM's own tolerance


def test_prior_correction_finds_the_likeliest_class_shares():
    random = np.random.default_rng(0)
    labels, is_second = np.arange(400) % 2, random.random(2000) < 0.1
    data = peers.Matrices(random.normal(2 * labels - 1)[:, None], labels, random.normal(2 * is_second - 1)[:, None])
    first, second = peers.logistic(1e5).fit(data.train, labels).predict_proba(data.scope).T
    best = minimize_scalar(lambda s: -np.log(s * second + (1 - s) * first).sum(), bounds=(0, 1)).x
    assert peers.prior_correction(data)[:, 1].mean() == pytest.approx(best, abs=1e-3)  # EM stops at steps of 1e-4
