"""Synthetic networks for the reference backends, and a reading of Eq. 2 that shares no code with them."""

from itertools import product

import numpy as np
from scipy.special import softmax

from pp_scope import Network

VARIANTS = ("plain", "centred", "intercept", "row weights", "known labels", "everything")


def tiny_arguments(n_classes, variant, rows=6, features=3, seed=0, binary_scores=True):
    """Keyword arguments for Network. The last row has no local feature."""
    rng = np.random.default_rng(seed)
    per_class = () if n_classes == 2 and binary_scores else (n_classes,)
    values = rng.uniform(0.3, 1, (rows, features)) * (rng.random((rows, features)) < 0.6)
    values[:2, 0], values[-1] = (0.9, 0.6), 0
    arguments = {
        "global_scores": rng.normal(0, 0.7, (rows, *per_class)),
        "local_features": values,
        "prior_mean": rng.normal(0, 0.3, (features, *per_class)),
        "prior_variance": rng.uniform(0.1, 0.4, features),
    }
    extras = {
        "centred": {"centre": True},
        "intercept": {"intercept_variance": 0.05},
        "row weights": {"row_weights": rng.uniform(0.4, 1.2, rows)},
        "known labels": {"known_labels": {1: 0, rows - 1: 1}},
    }
    for name, extra in extras.items():
        if variant in (name, "everything"):
            arguments |= extra
    return arguments


def read_plainly(arguments):
    """Dense logits, features, prior means and variances, straight from Network's docstring."""
    scores, values, mean, variance = (
        np.array(arguments[name]) for name in ("global_scores", "local_features", "prior_mean", "prior_variance")
    )
    if scores.ndim == 1:
        scores, mean = np.outer(scores, [-1, 1]), np.outer(mean, [-1, 1])
    weights = arguments.get("row_weights", 1.0) * values.any(axis=1)
    if arguments.get("centre"):
        values = values - np.average(values, axis=0, weights=weights)
    if arguments.get("intercept_variance"):
        values = np.column_stack([values, np.ones(len(values))])
        mean = np.vstack([mean, np.zeros(mean.shape[1])])
        variance = np.append(variance, arguments["intercept_variance"])
    for row, label in arguments.get("known_labels", {}).items():
        scores[row, np.arange(scores.shape[1]) != label] = -np.inf
    return scores, values * weights[:, None], mean, variance


def brute_force(arguments):
    """Marginals as a mixture of Gaussians: ∫ N(λ; m, S) exp(b·λ) = exp(b·m + bᵀSb/2) for each labelling."""
    scores, values, mean, variance = read_plainly(arguments)
    n, k = scores.shape
    covariance, mean = np.kron(np.diag(variance), k * np.eye(k) - 1), mean.ravel()
    labellings = np.array(list(product(range(k), repeat=n)))
    one_hot = np.eye(k)[labellings]
    tilts = (values.T @ one_hot).reshape(len(labellings), -1)
    own = scores[np.arange(n), labellings].sum(axis=1)
    mass = softmax(own + tilts @ mean + np.sum(tilts @ covariance * tilts, axis=1) / 2)
    means = mean + tilts @ covariance
    spread = np.diag(covariance) + mass @ (means - mass @ means) ** 2
    return np.tensordot(mass, one_hot, 1), (mass @ means).reshape(-1, k), spread.reshape(-1, k)


def moments(posterior):
    """The weights' means and variances, of shape (D, K), with the intercept last."""
    mean, variance = posterior.weight_mean, posterior.weight_variance
    if posterior.intercept_mean is not None:
        mean = np.concatenate([mean, [posterior.intercept_mean]])
        variance = np.concatenate([variance, [posterior.intercept_variance]])
    return (np.outer(mean, [-1, 1]), np.outer(variance, [1, 1])) if mean.ndim == 1 else (mean, variance)


def topical(rows=30, n_classes=2, strength=0.6, evidence=1.0, seed=0):
    """Rows whose words lean to their class, with noisy global scores: a small scope as production builds it."""
    rng = np.random.default_rng(seed)
    labels, leaning = np.arange(rows) % n_classes, np.arange(24) % n_classes
    words = rng.random((rows, 24)) < np.where(labels[:, None] == leaning, 0.45, 0.15)
    logits = evidence * (np.eye(n_classes)[labels] + rng.standard_normal((rows, n_classes)))
    scores = (logits[:, 1] - logits[:, 0]) / 2 if n_classes == 2 else logits
    network = Network(scores, words, centre=True, intercept_variance=0.5 / (n_classes * rows))
    return network.with_strength(strength)


def embedded(rows, n_classes=2, strength=1.0):
    """`topical`, with 32 full columns whose rows lie near their class's centre. Row 0 has no feature."""
    words, rng = topical(rows, n_classes), np.random.default_rng(1)
    vectors = rng.standard_normal((n_classes, 32))[np.arange(rows) % n_classes] + 2 * rng.standard_normal((rows, 32))
    features = np.hstack([words.local_features.toarray(), vectors / 5]) * (np.arange(rows) > 0)[:, None]
    return Network(words.global_scores, features, centre=True).with_strength(strength)


def copies(n_classes, sizes=(3, 2), others=0, coupling=12.0):
    """Groups of copies that hold each other's labels firmly, with timid scores, before `topical` rows."""
    group = np.repeat(np.arange(len(sizes)), sizes)
    rest = topical(len(group) + others, n_classes, evidence=2.0)
    scores, inside = rest.global_scores.copy(), np.arange(rest.n_rows) < len(group)
    scores[inside] /= 8
    own = np.zeros((rest.n_rows, 40 * len(sizes)))  # many weak words, as in a text
    own[inside] = np.repeat(np.eye(len(sizes))[group], 40, axis=1)
    variance = np.append(rest.prior_variance, np.full(own.shape[1], coupling / (40 * max(n_classes, 4))))
    return Network(scores, np.hstack([rest.local_features.toarray(), own]), 0.0, variance)


def two_clusters(rows, evidence, strength=8.0):
    """Two clusters that share no word. The mode with their labels flipped is 2 · rows · evidence nats down."""
    side = np.where(np.arange(rows) < rows // 2, 1.0, -1.0)
    words = np.column_stack([side > 0, side < 0])
    return Network(evidence * side, words, centre=True).with_strength(strength)
