"""The named axes in the solver's annotations are true: each is checked while JAX traces it."""

import inspect
from functools import wraps

import jax
import numpy as np
import pytest
from beartype import beartype
from jaxtyping import AbstractArray, TypeCheckError, jaxtyped

from pp_scope.inference import sweep
from pp_scope.inference.ep import COARSE, lay_out
from pp_scope.network import Mixture
from tests.support.small_scopes import embedded


def check_fields(value):
    """beartype stops at a named tuple's class. This goes on to its fields, against the axes bound so far."""
    if isinstance(value, tuple):
        hints = getattr(type(value), "__annotations__", {})
        for name, field in zip(hints or range(len(value)), value, strict=True):
            hint = hints.get(name)
            if inspect.isclass(hint) and issubclass(hint, AbstractArray) and not isinstance(field, hint):
                raise TypeCheckError(f"{type(value).__name__}.{name} has shape {field.shape}")
            check_fields(field)


@pytest.fixture
def checked(monkeypatch):
    """Check every call within the module. Returns the names of those never called."""

    def install():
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

        for name, value in list(vars(sweep).items()):
            function = inspect.unwrap(value) if callable(value) else None  # without its jit
            if inspect.isfunction(function) and function.__module__ == sweep.__name__:
                monkeypatch.setattr(sweep, name, wrap(function))
        return waiting

    return install


def trace_ep(n_classes, mixture=None):
    problem = lay_out(embedded(150, n_classes).replace(mixture=mixture), COARSE)
    with jax.numpy_rank_promotion("raise"):
        settings = np.int32(9), np.float32(0.9), np.float32(0.1)
        jax.eval_shape(lambda *arguments: sweep.iterate(*arguments, 5), problem, *settings)


def test_every_function_of_ep_keeps_to_its_axes(checked):
    never_called = checked()
    trace_ep(2)
    trace_ep(3, Mixture(np.zeros((150, 4)), np.zeros((3, 4))))
    assert not never_called


def test_a_wrong_axis_is_caught(checked, monkeypatch):
    real = sweep._cross_class_message

    @wraps(real)
    def one_channel(*arguments):
        return real(*arguments)[:, :1]  # this would broadcast unnoticed

    one_channel.__dict__ = {"__signature__": inspect.signature(real)}  # no way back to the real one
    monkeypatch.setattr(sweep, "_cross_class_message", one_channel)
    checked()
    with pytest.raises(TypeCheckError, match="_cross_class_message"):
        trace_ep(3)
