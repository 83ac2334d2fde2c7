"""The named axes in the solvers' annotations are true: each is checked while JAX traces them."""

import inspect
from contextlib import nullcontext
from functools import wraps
from importlib import import_module

import jax
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import AbstractArray, TypeCheckError, jaxtyped
from scipy import sparse

from pp_scope.inference.ep import loop, messages
from pp_scope.inference.ep.layout import lay_out
from pp_scope.inference.gibbs import tally
from pp_scope.inference.gibbs.kernel import Clusters
from pp_scope.inference.gibbs.target import lay_out_target
from pp_scope.inference.potts import LabelModel
from pp_scope.network import Mixture
from tests.support.small_scopes import embedded

EP_MODULES = ("loop", "messages", "sweep")


def check_fields(value):
    """beartype stops at a named tuple's class. This goes on to its fields, against the axes bound so far."""
    if isinstance(value, tuple):
        hints = getattr(type(value), "__annotations__", {})
        for name, field in zip(hints or range(len(value)), value, strict=True):
            hint = hints.get(name)
            if inspect.isclass(hint) and issubclass(hint, AbstractArray) and not isinstance(field, hint):
                raise TypeCheckError(f"{type(value).__name__}.{name} has shape {field.shape}")
            # In a cluster's layout, "rows" are clusters: it binds the axes anew.
            with jaxtyped("context") if isinstance(value, Clusters) else nullcontext():
                check_fields(field)


@pytest.fixture
def checked(monkeypatch):
    """Check every call within the named modules of `pp_scope.inference`. Returns the names of those never called."""

    def install(*names):
        waiting = set()

        def wrap(function):
            @wraps(function)
            def with_fields(*arguments, **options):
                waiting.discard(function.__name__)
                result = function(*arguments, **options)
                check_fields((arguments, result))
                return result

            waiting.add(function.__name__)
            return jaxtyped(with_fields, typechecker=beartype)

        for module in (import_module(f"pp_scope.inference.{name}") for name in names):
            for name, value in list(vars(module).items()):
                function = inspect.unwrap(value) if callable(value) else None  # without its jit
                if inspect.isfunction(function) and function.__module__.startswith("pp_scope.inference"):
                    monkeypatch.setattr(module, name, wrap(function))
        return waiting

    return install


def trace_ep(n_classes, mixture=None):
    problem = lay_out(embedded(150, n_classes).replace(mixture=mixture), np.float32, 1e-3)
    with jax.numpy_rank_promotion("raise"):
        settings = np.int32(9), np.float32(0.9), np.float32(0.1)
        jax.eval_shape(lambda *arguments: loop.iterate(*arguments, 5), problem, *settings)


def test_every_function_of_ep_keeps_to_its_axes(checked):
    never_called = checked(*(f"ep.{name}" for name in EP_MODULES))
    trace_ep(2)
    trace_ep(3, Mixture(np.zeros((150, 4)), np.zeros((3, 4))))
    assert never_called == {"precise_jax"}  # which takes no array


def test_every_function_of_gibbs_keeps_to_its_axes(checked):
    never_called = checked("gibbs.kernel", "gibbs.tally")
    for n_classes in (2, 3):
        model = LabelModel(embedded(150, n_classes))
        target = lay_out_target(model, sparse.csr_array(np.eye(150)[1:3]))
        (rows, channels), features = target.fields.shape, len(target.variance)
        weights, by_row = np.zeros((features, 5, channels), "f"), np.zeros((rows, 5), "f")
        watch = tally.Watch(target.free.astype("i"), target.free, weights[:, 0], target.fields[None])
        sums = tally.Sums(np.zeros((rows, 5, channels), "f"), by_row, by_row, weights, weights)
        noise = weights, by_row, by_row[: len(target.clusters.fields)], by_row[:3]
        with jax.numpy_rank_promotion("raise"):
            jax.eval_shape(tally.run_round, target, watch, weights, sums, tuple(x[None] for x in noise), np.int32(1))
    assert not never_called


def test_a_wrong_axis_is_caught(checked, monkeypatch):
    real = messages._first_news

    @wraps(real)
    def one_channel(*arguments):
        return real(*arguments)[:, :1]  # this would broadcast unnoticed

    one_channel.__dict__ = {"__signature__": inspect.signature(real)}  # no way back to the real one
    monkeypatch.setattr(messages, "_first_news", one_channel)
    checked("ep.loop", "ep.sweep", "ep.messages")
    with pytest.raises(TypeCheckError, match="_first_news"):
        trace_ep(3)
