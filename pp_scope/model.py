"""Eq. 2 of Taskar, Wong and Koller (2003) as a NumPyro model, with the labels summed out.

    p(λ) ∝ ∏ᵢ N(λᵢ; μᵢ, Kσᵢ²(I − 11ᵀ/K)) · ∏ⱼ Σₖ exp{(hⱼ + λᵀaⱼ)[k]}

Row aⱼ of ``network.design`` holds the local features after centring, row weights and the intercept, and
``network.logits`` holds h with known labels clamped. For two classes the sum is 2cosh(hⱼ + λ·aⱼ).
The prior is written non-centred, λᵢ = μᵢ + σᵢ εᵢ C, with ε standard normal and C = ``contrasts(K)``.
"""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax.nn import logsumexp
from jaxtyping import Array, Float
from scipy.linalg import helmert

from pp_scope.errors import DependencyError
from pp_scope.network import Floats, Network

try:
    import numpyro
    from numpyro.distributions import Normal
except Exception as error:  # NumPyro reaches into JAX's internals, so a new JAX can break it in any way.
    raise DependencyError(
        f"NUTS and the audit need NumPyro, which fails to import ({type(error).__name__}: {error}). "
        "Upgrade numpyro, or install a JAX that it supports; fit and predict do not need it"
    ) from error


def contrasts(n_classes: int) -> Floats:
    """C, of shape (K − 1, K), with CᵀC = K(I − 11ᵀ/K). For two classes it is (−1, +1)."""
    return -np.sqrt(n_classes) * helmert(n_classes)


def scores_model(
    prior_logits: Float[Array, "rows classes"] | Floats, loadings: Float[Array, "rows directions"] | Floats
) -> Float[Array, "directions contrasts"]:
    """The one definition, given h + Aμ and A diag(σ). Returns ε, the site "standard".

    The prior of ε is spherical, so the loadings may be rotated at will, and the directions that move no row
    may be left out. The sampler does both.
    """
    n_classes = prior_logits.shape[1]
    prior = Normal().expand((loadings.shape[1], n_classes - 1)).to_event(2)
    standard = jnp.asarray(numpyro.sample("standard", prior))
    logits = prior_logits + (loadings @ standard) @ contrasts(n_classes)
    numpyro.factor("labels", logsumexp(logits, axis=1).sum())
    return standard


def network_model(network: Network) -> None:
    """The model over a small network's own weights, for any of NumPyro's algorithms. It densifies A.

    The site "weights" has shape (D, K); the intercept, if there is one, comes last.
    """
    design = network.design
    scale = np.sqrt(design.variance)
    standard = scores_model(network.prior_logits, design.dense() * scale)
    numpyro.deterministic("weights", design.mean + scale[:, None] * (standard @ contrasts(network.n_classes)))
