"""Sentence embeddings from an ONNX model, on the Hugging Face hub or in a folder."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.blocks import Block

MAX_TOKENS = 192
#: How the name of each coordinate begins.
EMBEDDING = "(embedding "
#: Where a model's weights are looked for, in this order.
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_TOKENISER = ("tokenizer.json",)


def embedding_block(model: str, texts: Sequence[str], prefix: str = "") -> Block:
    vectors = np.array([embed(model, text) for text in texts])
    names = pd.Index([f"{EMBEDDING}{number})" for number in range(vectors.shape[1])], dtype=object)
    return Block("embedding", sparse.csr_array(vectors), names, prefix)


def embed(model: str, text: str) -> Any:
    """The mean of the tokens' vectors, at unit length; zero for a blank text.

    Texts go one at a time. A quantised model scales each batch as a whole, so they would affect each other.
    """
    tokeniser, session = _load(model)
    # No token spans more characters than this on average, and a huge cell is not tokenised for nothing.
    encoded = tokeniser.encode(text[: 50 * MAX_TOKENS].encode(errors="replace").decode())
    given = {"input_ids": encoded.ids, "attention_mask": encoded.attention_mask, "token_type_ids": encoded.type_ids}
    inputs = {wanted.name: np.array([given[wanted.name]], np.int64) for wanted in session.get_inputs()}
    vector = np.atleast_2d(session.run(None, inputs)[0][0]).mean(axis=0)
    return vector / np.linalg.norm(vector) * bool(text.strip())


@cache
def _load(model: str) -> tuple[Any, Any]:
    try:
        import tokenizers
        from onnxruntime import InferenceSession
    except ImportError:
        raise InputError("embeddings need an extra: pip install 'pp-scope[embeddings]'") from None
    tokeniser: Any = tokenizers.Tokenizer.from_file(_find(model, _TOKENISER))
    if hasattr(tokeniser, "compile"):  # tokenizers 1 and later
        tokeniser.padding, tokeniser.truncation = None, tokenizers.Truncation(max_length=MAX_TOKENS)
        tokeniser = tokeniser.compile()
    else:
        tokeniser.no_padding()
        tokeniser.enable_truncation(MAX_TOKENS)
    return tokeniser, InferenceSession(_find(model, _WEIGHTS), providers=["CPUExecutionProvider"])


def _find(model: str, names: Sequence[str]) -> str:
    from huggingface_hub import hf_hub_download

    if Path(model).is_dir():
        for name in names:
            if (Path(model) / name).is_file():
                return str(Path(model) / name)
        raise InputError(f"the embedding model's folder {model} has no {' or '.join(names)}")
    cause = ""
    for name in names:
        try:
            return hf_hub_download(model, name)
        except Exception as error:  # the client's errors differ with its version and its HTTP library
            cause = type(error).__name__
    raise InputError(
        f"the embedding model {model!r} is no folder, and the Hugging Face hub gave no {names[-1]} for it ({cause})"
    )
