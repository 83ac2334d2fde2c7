"""From texts to embedding vectors, by a model that stays the one that training used."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from pp_scope.errors import InputError
from pp_scope.features.onnx import MAX_TOKENS, TOKENISER, WEIGHTS, Declared, Encoder, Files, checksum
from pp_scope.features.vectors import Vectors, unit_rows
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent

#: From a list of texts to an (n, d) array.
Embed: TypeAlias = Callable[[list[str]], ArrayLike]
#: A name on the Hugging Face hub, a folder, or a function.
EmbeddingSource: TypeAlias = PathLike | Embed

#: A model is recognised by its vector for this text.
PROBE = "The invoice of 3 March was charged twice, and the printer still jams. Could you help?"
#: Services and GPUs do not repeat a vector exactly, but they stay far closer than this. Another model does not.
_LEAST_COSINE = 0.999
#: A function is given this many texts at a time.
BATCH = 256
#: Vectors are remembered up to this size, so that a text that comes again in another scope is not embedded again.
_REMEMBERED_BYTES = 2**28
_REMEMBERING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Embedder:
    """An embedding model, and what pins it. All but ``function`` is saved.

    ``name`` is the hub's, a folder's absolute path, or the function's. ``checksum`` covers the tokeniser and the
    ``weights`` file. ``probe`` is the vector of `PROBE`, and ``width`` its length.
    """

    name: str
    kind: Literal["hub", "folder", "function"]
    revision: str | None = None
    weights: str | None = None
    checksum: str | None = None
    pooling: str | None = None
    prompt: str = ""
    pools_prompt: bool = True
    max_tokens: int = MAX_TOKENS
    width: int | None = None
    probe: Vectors | None = None
    function: Embed | None = field(default=None, repr=False)

    @classmethod
    def pin(cls, source: EmbeddingSource, sample: str) -> Embedder:
        """The model as it is now. A function that only looks up known texts is measured on ``sample``."""
        found = cls._locate(source)
        if found.kind != "function":
            files = found._files()
            tokeniser = files.first([TOKENISER])[1]
            if found.kind == "hub":  # The client keeps each revision in a folder of its name.
                files = replace(files, revision=tokeniser.parent.name)
            weights, path = files.first(WEIGHTS)
            found = replace(found, revision=files.revision, weights=weights, checksum=checksum(tokeniser, path))
            found = replace(found, **Declared.read(files)._asdict())
        try:
            probe = vector = found.embed([PROBE])[0]
        except LookupError:
            probe, vector = None, found.embed([sample])[0]
        pinned = replace(found, width=len(vector), probe=probe)
        vars(pinned).update(_checked=found._checked, _remembered=found._remembered)
        return pinned

    def at(self, source: EmbeddingSource) -> Embedder:
        """The same model from another source, such as its function given again. It is checked at once."""
        found = self._locate(source)
        if found.kind == "function" or self.kind != "function":
            revision = self.revision if found.name == self.name else None
            moved = replace(self, name=found.name, kind=found.kind, revision=revision, function=found.function)
        else:
            moved = replace(self.pin(source, PROBE), checksum=None, width=self.width, probe=self.probe)
        moved._checked  # noqa: B018
        return moved

    def embed(self, texts: Sequence[str], progress: Progress = silent) -> Vectors:
        """A unit vector for each text, and zero for a blank one. Each distinct text is embedded once."""
        keys = {text: hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest() for text in set(texts)}
        vectors = {text: found for text, key in keys.items() if (found := self._remembered.get(key)) is not None}
        if new := [text for text in dict.fromkeys(texts) if text not in vectors and text.strip()]:
            function = self._checked
            with progress("Embedding texts", len(new)) as advance:
                for start in range(0, len(new), BATCH):
                    batch = new[start : start + BATCH]
                    vectors.update(zip(batch, self._call(function, batch), strict=True))
                    advance(len(batch))
            self._remember({keys[text]: vectors[text] for text in new})
        width = next(map(len, vectors.values()), None) or self.width or len(self.embed([PROBE])[0])
        blank = np.zeros(width, np.float32)
        return np.array([vectors.get(text, blank) for text in texts], np.float32).reshape(-1, width)

    def __getstate__(self) -> dict[str, object]:
        """Without the open model or the vectors, so that it can be pickled, and its hash does not change with use."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def _locate(cls, source: EmbeddingSource) -> Embedder:
        if isinstance(source, str | os.PathLike):
            if Path(source).is_dir():
                return cls(str(Path(source).absolute()), "folder")
            if not isinstance(source, str) or source.startswith((".", "~")) or Path(source).is_absolute():
                raise InputError(f"the embedding model's folder {source} does not exist")
            return cls(source, "hub")
        function = getattr(source, "encode", source)  # A sentence-transformers model is called for another purpose.
        if not callable(function):
            raise InputError(f"`embeddings` must be a model's name, a folder or a function; got {source!r:.60}")
        return cls(getattr(function, "__qualname__", type(function).__name__), "function", function=function)

    def _files(self) -> Files:
        if self.kind == "folder" and not Path(self.name).is_dir():
            raise InputError(f"the embedding model's folder {self.name} is gone; give its new place to load()")
        return Files(self.name, self.kind == "hub", self.revision)

    @cached_property
    def _remembered(self) -> dict[bytes, Vectors]:
        return {}

    def _remember(self, vectors: dict[bytes, Vectors]) -> None:
        room = _REMEMBERED_BYTES // next(iter(vectors.values())).nbytes
        with _REMEMBERING:
            self._remembered.update(vectors)
            if len(self._remembered) > room:  # The older half goes.
                for key in list(self._remembered)[: -room // 2]:
                    del self._remembered[key]

    @cached_property
    def _checked(self) -> Embed:
        """The model, once it has shown the same files or, where there are none to compare, the same probe vector."""
        function = self.function
        if self.kind != "function":
            files = self._files()
            paths = files.first([TOKENISER])[1], files.first([self.weights] if self.weights else WEIGHTS)[1]
            function = Encoder(*paths, Declared(self.pooling, self.prompt, self.pools_prompt, self.max_tokens))
            if self.checksum and checksum(*paths) != self.checksum:
                raise self._changed("its weights or its tokeniser are other files")
            if self.checksum:  # Processors round a quantised model differently, so its probe is no fair test.
                return function
        if function is None:
            raise InputError(
                f"this model embeds by the function {self.name}: pass it again, load(path, embeddings=...)"
            )
        if self.probe is not None and (cosine := self._call(function, [PROBE])[0] @ self.probe) < _LEAST_COSINE:
            raise self._changed(f"its vector for a test text has cosine {cosine:.3f} with the saved one")
        return function

    def _call(self, function: Embed, texts: list[str]) -> Vectors:
        answer = function(list(texts))
        if isinstance(answer, sparse.sparray | sparse.spmatrix):
            answer = answer.toarray()
        try:
            vectors = np.asarray(answer, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"the embedding function must return an array of numbers: {error!s:.80}") from None
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
            raise InputError(
                f"the embedding function must return a row for each of {len(texts)} texts; got shape {vectors.shape}"
            )
        if not (finite := np.isfinite(vectors).all(axis=1)).all():
            raise InputError(f"the embedding of the text {texts[finite.argmin()]!r:.60} contains NaN or infinity")
        if self.width not in (None, vectors.shape[1]):
            raise self._changed(f"its vectors have {vectors.shape[1]} numbers, not {self.width}")
        return unit_rows(vectors)

    def _changed(self, sign: str) -> InputError:
        return InputError(
            f"the embedding model {self.name} has changed since the classifier was fitted ({sign}); "
            "restore the earlier one, or fit again"
        )
