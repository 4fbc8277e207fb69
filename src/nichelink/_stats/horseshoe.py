"""A Bayesian mixed model with a regularised horseshoe prior, sampled by numpyro.

Compiling takes many times as long as sampling. So rows are left out by a weight of zero, and the unpenalised refit is
a switch in the data: every fit of one table then has the same shapes, and shares one compiled chain.
"""

import threading
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Bernoulli, HalfCauchy, HalfNormal, InverseGamma, LogNormal, Normal
from numpyro.infer import MCMC, NUTS, init_to_median

from nichelink._utils.types import Array

_N_WAVES = 5
"""Per axis, in the approximation of the Gaussian process."""
_BOX = 1.5
_UNPENALISED_SD = 2.5

_compiled: dict[Any, Any] = {}
# numpyro keeps one global stack of handlers, so only one thread may trace at a time.
_tracing = threading.Lock()


class Inputs(NamedTuple):
    """A table, with its features standardised."""

    X: Array
    y: Array
    weight: Array
    groups: Array
    image: Array
    waves: Array
    """Rows × basis functions of the Gaussian process, of which there may be none."""
    unpenalised: Array
    """All zero for the horseshoe. Otherwise, one for each term that gets a wide normal prior, and the rest are zero."""
    expected_share: Array
    """The horseshoe's global scale."""


class Shape(NamedTuple):
    """What a compiled chain depends on, besides the arrays' shapes."""

    binary: bool
    n_levels: tuple[int, ...]
    n_images: int
    n_warmup: int
    n_draws: int


def _frequencies() -> Array:
    return np.pi / (2 * _BOX) * (1 + np.indices((_N_WAVES, _N_WAVES)).reshape(2, -1).T)


def waves(offsets: Array) -> Array:
    """Return the basis of a Hilbert-space Gaussian process (Solin and Särkkä, 2020), for offsets from −1 to 1."""
    return np.sin(_frequencies() * (np.clip(offsets, -_BOX, _BOX)[:, None] + _BOX)).prod(axis=2) / _BOX


def _model(shape: Shape, data: Inputs) -> None:
    p = data.X.shape[1]
    # Piironen and Vehtari (2017), non-centred.
    local = (
        numpyro.sample("local", HalfCauchy(jnp.ones(p)))
        * numpyro.sample("global", HalfCauchy(1.0))
        * data.expected_share
    )
    slab = 4 * numpyro.sample("slab", InverseGamma(2.0, 2.0))
    scale = jnp.where(
        data.unpenalised.any(), _UNPENALISED_SD * data.unpenalised, local * jnp.sqrt(slab / (slab + local**2))
    )
    beta = numpyro.deterministic("beta", numpyro.sample("z", Normal(jnp.zeros(p))) * scale)
    latent = numpyro.sample("intercept", Normal(0, _UNPENALISED_SD)) + data.X @ beta
    for k, n_levels in enumerate(shape.n_levels):
        sd = numpyro.sample(f"sd_{k}", HalfNormal(2.0))
        latent += numpyro.deterministic(f"effects_{k}", sd * numpyro.sample(f"z_{k}", Normal(jnp.zeros(n_levels))))[
            data.groups[:, k]
        ]
    if data.waves.shape[1]:
        length = numpyro.sample("gp_range", LogNormal(np.log(0.5), 0.5))
        # The root of the exponential kernel's spectral density in two dimensions.
        density = jnp.sqrt(2 * np.pi) * length * (1 + length**2 * (_frequencies() ** 2).sum(axis=1)) ** -0.75
        heights = numpyro.deterministic("gp_scales", numpyro.sample("gp_sd", HalfNormal(1.0)) * density)
        heights = heights * numpyro.sample("gp_z", Normal(jnp.zeros((shape.n_images, data.waves.shape[1]))))
        latent += (data.waves * numpyro.deterministic("gp_heights", heights)[data.image]).sum(axis=1)
    noise = Bernoulli(logits=latent) if shape.binary else Normal(latent, numpyro.sample("noise", HalfNormal(1.0)))
    numpyro.factor("rows", data.weight @ noise.log_prob(data.y))


def _chain(shape: Shape, key: Any, data: Inputs) -> dict[str, Any]:
    kernel = NUTS(partial(_model, shape), target_accept_prob=0.95, max_tree_depth=8, init_strategy=init_to_median)
    sampler = MCMC(kernel, num_warmup=shape.n_warmup, num_samples=shape.n_draws, progress_bar=False)
    sampler.run(key, data)
    kept = {name: draws for name, draws in sampler.get_samples().items() if name not in ("z", "gp_z", "local")}
    return kept | {"diverging": sampler.get_extra_fields()["diverging"]}


def sample(shape: Shape, data: Inputs, n_chains: int, seed: int) -> dict[str, Array]:
    """Return each parameter's draws, as chains × draws × its own shape."""
    data = jax.tree.map(jnp.asarray, data)
    keys = jax.random.split(jax.random.key(seed), n_chains)
    signature = (shape, *(values.shape for values in data))
    with _tracing:
        if signature not in _compiled:
            _compiled[signature] = jax.jit(partial(_chain, shape)).lower(keys[0], data).compile()
    chains = [jax.device_get(_compiled[signature](key, data)) for key in keys]
    return {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
