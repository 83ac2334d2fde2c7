"""A sentence-embedding model in ONNX form, run as its own files declare."""

from __future__ import annotations

import mmap
import posixpath
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError
from pp_scope.features.model_files import POOLINGS, Declared, NeedsLibrary, library

#: Where a model's weights are looked for, in this order. Quantised ones give nearly the same vectors, but not quite.
WEIGHTS = ("onnx/model.onnx", "model.onnx", "onnx/model_quantized.onnx", "model_quantized.onnx")
#: The pooling of a model that has it built in, and the name of that output.
POOLED = "sentence_embedding"
#: No token spans more characters than this on average, and a huge cell is not tokenised for nothing.
_CHARACTERS = 50
#: How protobuf writes the pair ("location", a file's name), which a tensor holds in place of its numbers.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")


def data_files(name: str, path: Path) -> tuple[str, ...]:
    """The further files in which the weights file of this ``name`` keeps its numbers, as large models do."""
    if not path.stat().st_size:
        return ()
    with path.open("rb") as handle, mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ) as content:
        found = {content[each.end() : each.end() + each[1][0]] for each in _LOCATION.finditer(content)}
    return tuple(sorted(posixpath.join(posixpath.dirname(name), each.decode(errors="replace")) for each in found))


class Encoder:
    """A function from texts to vectors."""

    def __init__(self, tokeniser: Path, weights: Path, declared: Declared) -> None:
        tokenizers, runtime = library("tokenizers"), library("onnxruntime")
        try:
            loaded = tokenizers.Tokenizer.from_file(str(tokeniser))
            self._session = runtime.InferenceSession(str(weights), providers=["CPUExecutionProvider"])
        except Exception as error:  # both libraries raise types of their own
            raise InputError(f"the embedding model {weights} or its tokeniser is damaged ({brief(error)})") from None
        if hasattr(loaded, "compile"):  # tokenizers 1 and later
            loaded.padding, loaded.truncation = None, tokenizers.Truncation(max_length=declared.max_tokens)
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.enable_truncation(declared.max_tokens)
        self._tokeniser, self._declared = loaded, declared
        outputs = [output.name for output in self._session.get_outputs()]
        preferred = [POOLED] * (declared.pooling is None) + ["last_hidden_state", "token_embeddings"]
        self._output = next((name for name in preferred if name in outputs), outputs[0])
        skips = declared.prompt and not declared.pools_prompt and declared.pooling != "cls"
        self._skipped = len(self._encoded("").ids) - 1 if skips else 0

    def __call__(self, texts: list[str]) -> NDArray[np.floating]:
        """Texts go one at a time. A quantised model scales each batch as a whole, so they would affect each other."""
        return np.array([self._vector(text) for text in texts])

    def holds(self, text: str) -> bool:
        """Whether the model reads all of this text."""
        longest = self._declared.max_tokens
        return len(text) <= _CHARACTERS * longest and len(self._encoded(text).ids) < longest

    def _encoded(self, text: str) -> Any:
        text = self._declared.prompt + text[: _CHARACTERS * self._declared.max_tokens]
        text = text.encode(errors="replace").decode()
        return self._tokeniser.encode(text.lower() if self._declared.lower_case else text)

    def _vector(self, text: str) -> NDArray[np.floating]:
        encoded = self._encoded(text)
        given = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
            "position_ids": range(len(encoded.ids)),
        }
        wanted = {each.name: np.int32 if "int32" in each.type else np.int64 for each in self._session.get_inputs()}
        if unknown := sorted(wanted.keys() - given.keys()):
            raise NeedsLibrary(f"needs the input {unknown[0]!r}")
        try:
            inputs = {name: np.array([given[name]], kind) for name, kind in wanted.items()}
            output = self._session.run([self._output], inputs)[0][0]
        except Exception as error:
            message = f"the embedding model failed on a text of {len(encoded.ids)} tokens ({brief(error)})"
            raise InputError(f"{message}; if it is too long for the model, set max_tokens") from None
        return output if output.ndim == 1 else POOLINGS[self._declared.pooling or "mean"](output[self._skipped :])


def brief(error: Exception) -> str:
    """A library's message, as part of one line."""
    return " ".join(str(error).split())[:160]
