"""Any model of sentence-transformers, run by that library where it is installed."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from pp_scope.errors import InputError
from pp_scope.features.model_files import Files
from pp_scope.features.onnx import brief


class LibraryEncoder:
    """As `onnx.Encoder`. With no ``prompt`` or ``max_tokens``, the model's own hold. ``reason`` is why it is needed."""

    def __init__(self, files: Files, prompt: str | None, max_tokens: int | None, reason: str) -> None:
        if find_spec("sentence_transformers") is None:
            raise InputError(
                f"the embedding model {files.name} {reason}, so it needs its own library: "
                "pip install sentence-transformers"
            )
        from sentence_transformers import SentenceTransformer

        try:
            self._model = SentenceTransformer(files.name, revision=files.revision, trust_remote_code=False)
        except Exception as error:  # each kind of model raises types of its own
            raise InputError(
                f"sentence-transformers could not load {files.name} ({brief(error)}); "
                "if the model needs arguments or code of its own, load it yourself and pass it as embeddings"
            ) from None
        declared = self._model.prompts.get(self._model.default_prompt_name)
        self.prompt: str = (declared or "") if prompt is None else prompt
        longest = self._model.max_seq_length
        #: Zero for a model that reads a text of any length.
        self.max_tokens: int = max_tokens or (int(longest) if longest and longest < float("inf") else 0)
        if max_tokens and max_tokens != longest:
            self._model.max_seq_length = max_tokens

    def __call__(self, texts: list[str]) -> Any:
        """A vector for each text."""
        texts = [text.encode(errors="replace").decode() for text in texts]
        return self._model.encode(texts, prompt=self.prompt, show_progress_bar=False)

    def holds(self, text: str) -> bool:
        """Whether the model reads all of this text."""
        if not self.max_tokens:
            return True
        text = (self.prompt + text).encode(errors="replace").decode()
        return len(self._model.tokenizer(text, truncation=True, max_length=self.max_tokens).input_ids) < self.max_tokens
