"""A sentence-embedding model in ONNX form, on the Hugging Face hub or in a folder, run as its own files declare."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError

MAX_TOKENS = 192
#: Where a model's weights are looked for, in this order.
WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")
TOKENISER = "tokenizer.json"
#: The pooling of a model that has it built in, and the name of that output.
POOLED = "sentence_embedding"
_POOLINGS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
    "weightedmean": lambda tokens: np.arange(1, len(tokens) + 1) @ tokens,
}


@dataclass(frozen=True)
class Files:
    """The files of a folder, or of one revision of a model on the hub (by default the latest)."""

    name: str
    on_hub: bool
    revision: str | None = None

    def first(self, names: Sequence[str]) -> tuple[str, Path]:
        """The first of these files that the model has, and where it is."""
        for name in names:
            if path := self.find(name):
                return name, path
        if self.on_hub:
            raise InputError(
                f"the embedding model {self.name!r} is no folder, and the Hugging Face hub has no {names[-1]} for it"
            )
        raise InputError(f"the embedding model's folder {self.name} has no {' or '.join(names)}")

    def find(self, name: str) -> Path | None:
        """Where the file is, or None if the model has none. A failure to find out is an error."""
        path = self._fetch(name) if self.on_hub else Path(self.name, name)
        if path is None or not path.is_file():
            return None
        with path.open("rb") as handle:
            if handle.read(32).startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")
        return path

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file, which is empty if the model has none."""
        path = self.find(name)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (TypeError, ValueError) as error:
            raise InputError(f"{path} is not a JSON object: {error}") from None

    def _fetch(self, name: str) -> Path | None:
        hub = _library("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the client's errors differ with its version and its HTTP library
            cause = error.__cause__ or error
            codes = [getattr(getattr(each, "response", None), "status_code", None) for each in (error, cause)]
            if 404 in codes or hub.constants.HF_HUB_OFFLINE:
                return None
            raise InputError(
                f"the embedding model {self.name!r} is no folder, and fetching its {name} from the Hugging Face hub "
                f"failed ({type(cause).__name__}); try again, or set HF_HUB_OFFLINE=1 to use the files already here"
            ) from None


class Declared(NamedTuple):
    """How a model wants to be run. With no ``pooling``, it has its own or else takes the mean."""

    pooling: str | None
    prompt: str
    pools_prompt: bool
    max_tokens: int

    @classmethod
    def read(cls, files: Files) -> Declared:
        """From the configuration files of sentence-transformers."""
        pool, general = files.settings("1_Pooling/config.json"), files.settings("config_sentence_transformers.json")
        modes = [key.split("_")[2] for key, on in pool.items() if key.startswith("pooling_mode_") and on]
        modes = sorted(set(np.ravel(pool.get("pooling_mode") or modes).tolist()))
        if len(modes) > 1 or not _POOLINGS.keys() >= set(modes):
            raise InputError(
                f"the embedding model {files.name} pools by {' and '.join(modes)}, which is not supported; "
                "pass its own encode function as embeddings"
            )
        prompts = general.get("prompts") or {}
        prompt = prompts.get(general.get("default_prompt_name") or "classification") or ""
        longest = files.settings("sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
        return cls(modes[0] if modes else None, prompt, pool.get("include_prompt", True), min(longest, MAX_TOKENS))


def checksum(*paths: Path) -> str:
    """SHA-256 of the files' own digests."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as handle:
            total.update(hashlib.file_digest(handle, "sha256").digest())
    return total.hexdigest()


class Encoder:
    """A function from texts to vectors."""

    def __init__(self, tokeniser: Path, weights: Path, declared: Declared) -> None:
        tokenizers, runtime = _library("tokenizers"), _library("onnxruntime")
        try:
            loaded = tokenizers.Tokenizer.from_file(str(tokeniser))
            self._session = runtime.InferenceSession(str(weights), providers=["CPUExecutionProvider"])
        except Exception as error:  # both libraries raise types of their own
            cause = " ".join(str(error).split())[:120]
            raise InputError(f"the embedding model {weights} or its tokeniser is damaged ({cause})") from None
        if hasattr(loaded, "compile"):  # tokenizers 1 and later
            loaded.padding, loaded.truncation = None, tokenizers.Truncation(max_length=declared.max_tokens)
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.enable_truncation(declared.max_tokens)
        self._tokeniser, self._declared = loaded, declared
        outputs = [output.name for output in self._session.get_outputs()]
        self._output = POOLED if declared.pooling is None and POOLED in outputs else outputs[0]
        skips = declared.prompt and not declared.pools_prompt and declared.pooling != "cls"
        self._skipped = len(loaded.encode(declared.prompt).ids) - 1 if skips else 0

    def __call__(self, texts: list[str]) -> NDArray[np.floating]:
        """Texts go one at a time. A quantised model scales each batch as a whole, so they would affect each other."""
        return np.array([self._vector(text) for text in texts])

    def _vector(self, text: str) -> NDArray[np.floating]:
        # No token spans more characters than this on average, and a huge cell is not tokenised for nothing.
        text = self._declared.prompt + text[: 50 * self._declared.max_tokens]
        encoded = self._tokeniser.encode(text.encode(errors="replace").decode())
        given = {
            "input_ids": encoded.ids,
            "attention_mask": encoded.attention_mask,
            "token_type_ids": encoded.type_ids,
            "position_ids": range(len(encoded.ids)),
        }
        if unknown := [wanted.name for wanted in self._session.get_inputs() if wanted.name not in given]:
            raise InputError(f"the embedding model needs the input {unknown[0]!r}; pass a function that runs it")
        inputs = {wanted.name: np.array([given[wanted.name]], np.int64) for wanted in self._session.get_inputs()}
        output = self._session.run([self._output], inputs)[0][0]
        return output if output.ndim == 1 else _POOLINGS[self._declared.pooling or "mean"](output[self._skipped :])


def _library(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError:
        raise InputError("embeddings need an extra: pip install 'pp-scope[embeddings]'") from None
