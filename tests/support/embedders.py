"""Embedding models for tests."""

import zlib

import numpy as np
import pytest

from pp_scope import InputError
from pp_scope.features.embeddings import Embedder

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="session")
def hub_model():
    """The name of a real model on the hub, once it is known to be in reach."""
    try:
        Embedder.pin(MODEL, "a text")
    except InputError as error:
        pytest.skip(str(error))
    return MODEL


def hashed(texts, salt=""):
    """A stand-in for a model: the sum of a fixed random vector for each word."""
    return np.array(
        [
            sum(np.random.default_rng(zlib.crc32((salt + word).encode())).normal(size=16) for word in text.split())
            for text in texts
        ]
    )
