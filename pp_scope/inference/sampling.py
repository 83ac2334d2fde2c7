"""The samplers' settings and limits, which can be checked before NumPyro is imported."""

from numbers import Integral

from pp_scope.errors import InputError
from pp_scope.network import Network

CHAINS, WARMUP, DRAWS = 4, 200, 1000
#: The fewest draws for which a split chain has an autocorrelation.
MIN_DRAWS = 8
MAX_ROWS, MAX_DIMENSIONS = 2000, 8000
#: What chains must meet to count as converged: the thresholds that ArviZ and Stan advise.
MAX_R_HAT, MIN_ESS = 1.01, 100 * CHAINS
#: The Monte Carlo error of a probability: the most that so many effective draws could leave.
MAX_ERROR = 0.5 / MIN_ESS**0.5
#: Gibbs chains are doubled while in doubt, up to this many draws and this many draws × edges × channels.
MAX_GIBBS_DRAWS, MAX_GIBBS_WORK = 64 * DRAWS, 4 * 10**10


def may_double(network: Network, draws: int) -> bool:
    """Whether Gibbs chains of twice ``draws`` stay within their limits."""
    work = network.local_features.nnz * (network.n_classes - 1)
    if network.mixture:  # Its sampler spends as much on each probability as the other does on this many edges.
        work += 200 * network.n_rows * network.n_classes
    return 2 * draws <= MAX_GIBBS_DRAWS and 2 * draws * work <= MAX_GIBBS_WORK


def row_limit(n_classes: int) -> int:
    """The most rows with local features that NUTS takes. Each adds K − 1 dimensions."""
    return min(MAX_ROWS, MAX_DIMENSIONS // (n_classes - 1))


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}; got {value!r}")


def check_settings(draws: int, warmup: int, seed: int) -> None:
    check_count("draws", draws, MIN_DRAWS)
    check_count("warmup", warmup, 0)
    check_count("seed", seed, 0)
