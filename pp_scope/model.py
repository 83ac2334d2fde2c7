"""Eq. 2 of Taskar, Wong and Koller (2003) as a NumPyro model, with the labels summed out.

    p(λ) ∝ ∏ᵢ N(λᵢ; μᵢ, Kσᵢ²(I − 11ᵀ/K)) · ∏ⱼ Σₖ exp{(hⱼ + λᵀaⱼ)[k]}

Row aⱼ of ``network.design`` holds the local features after centring, row weights and the intercept, and
``network.logits`` holds h with known labels clamped. For two classes the sum is 2cosh(hⱼ + λ·aⱼ).
The prior is written non-centred, λᵢ = μᵢ + σᵢ εᵢ C, with ε standard normal and C = ``contrasts(K)``.

Measurements zⱼ add log πₖ + w (λₖ·zⱼ − ½ |λₖ|²) to row j's logits: the same term, with its normaliser. `Mixture` gives
the priors. With no mixture the model is Eq. 2.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Float

from pp_scope.errors import DependencyError
from pp_scope.network import Floats, Mixture, Network, contrasts

try:
    import numpyro
    from numpyro.distributions import Dirichlet, Normal
except Exception as error:  # NumPyro reaches into JAX's internals, so a new JAX can break it in any way.
    raise DependencyError(
        f"NUTS and the audit need NumPyro, which fails to import ({type(error).__name__}: {error}). "
        "Upgrade numpyro, or install a JAX that it supports; fit and predict do not need it"
    ) from error


def scores_model(
    prior_logits: Float[Array, "rows classes"] | Floats,
    loadings: Float[Array, "rows directions"] | Floats,
    mixture: Mixture | None = None,
) -> Float[Array, "directions contrasts"]:
    """The one definition, given h + Aμ and A diag(σ). Returns ε, the site "standard".

    The prior of ε is spherical, so the loadings may be rotated at will, and the directions that move no row
    may be left out. The sampler does both.
    """
    n_classes = prior_logits.shape[1]
    prior = Normal().expand((loadings.shape[1], n_classes - 1)).to_event(2)
    standard = jnp.asarray(numpyro.sample("standard", prior)) if loadings.shape[1] else jnp.zeros(prior.shape())
    logits = prior_logits + (loadings @ standard) @ contrasts(n_classes)
    if mixture is not None:
        moves = numpyro.sample("moves", Normal().expand((1 + n_classes, mixture.centres.shape[1])).to_event(2))
        shift = numpyro.deterministic("shift", mixture.shift_variance[None] ** 0.5 * moves[:1])
        own = mixture.centre_variance[None] ** 0.5 * moves[1:]
        centres = numpyro.deterministic("centres", mixture.centres + shift + own)
        mix = numpyro.sample("mix", Dirichlet(jnp.asarray(mixture.prior_counts)))
        normaliser = (centres**2).sum(axis=1)[None] / 2
        logits += jnp.log(mix)[None] + mixture.precision * (mixture.points @ centres.T - normaliser)
    numpyro.factor("labels", logsumexp(logits, axis=1).sum())
    return standard


def network_model(network: Network) -> None:
    """The model over a small network's own weights, for any of NumPyro's algorithms. It densifies A.

    The site "weights" has shape (D, K); the intercept, if there is one, comes last. A mixture adds "shift" (1, d),
    "centres" (K, d) and "mix" (K,).
    """
    design = network.design
    scale = np.sqrt(design.variance)
    rows = network.row_weights > 0 if network.mixture else slice(None)
    mixture = network.mixture and network.mixture.replace(points=network.mixture.points[rows])
    standard = scores_model(network.prior_logits[rows], design.dense()[rows] * scale, mixture)
    numpyro.deterministic("weights", design.mean + scale[:, None] * (standard @ contrasts(network.n_classes)))
