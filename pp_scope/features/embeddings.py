"""From texts to embedding vectors, by a model that stays the one that training used."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from pp_scope.errors import InputError
from pp_scope.features.encoders import (
    POOLINGS,
    TOKENISER,
    Encoder,
    Files,
    LibraryEncoder,
    NeedsLibrary,
    declared,
    need_library,
)
from pp_scope.features.vectors import Vectors, unit_rows
from pp_scope.io.output import PathLike
from pp_scope.io.progress import Progress, silent


@dataclass(frozen=True)
class EmbeddingModel:
    """A sentence-embedding model by its name on the Hugging Face hub, or its folder, and how to run it.

    ``prompt`` goes before each text, in place of the model's default one. ``max_tokens`` is the length at which a
    text is cut, in place of the model's own. With ``pieces``, a longer text is embedded in parts, which are averaged.
    ``weights`` names another of the model's ONNX files, such as a quantised one.
    """

    name: PathLike
    prompt: str | None = None
    pieces: bool = False
    max_tokens: int | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str | os.PathLike) and isinstance(self.prompt, str | None)):
            raise InputError(
                f"an EmbeddingModel needs a name or a folder, and a text for any prompt; got {self!r:.120}"
            )
        if self.max_tokens is not None and not (isinstance(self.max_tokens, int) and self.max_tokens >= _LEAST_TOKENS):
            raise InputError(f"max_tokens must be a whole number, {_LEAST_TOKENS} or more; got {self.max_tokens!r}")


#: From a list of texts to an (n, d) array.
Embed: TypeAlias = Callable[[list[str]], ArrayLike]
#: A name on the Hugging Face hub, a folder, either with options, or a function.
EmbeddingSource: TypeAlias = PathLike | EmbeddingModel | Embed

_LEAST_TOKENS = 8
#: Files of format 1 name no length. This was theirs.
_FIRST_TOKENS = 192
#: A model is recognised by its vector for this text.
PROBE = "The invoice of 3 March was charged twice, and the printer still jams. Could you help?"
#: Services and GPUs do not repeat a vector exactly, but they stay far closer than this. Another model does not.
_LEAST_COSINE = 0.999
#: A function is given this many texts at a time.
BATCH = 256
#: Vectors are remembered up to this size, so that a text that comes again in another scope is not embedded again.
_REMEMBERED_BYTES = 2**28
_SPACE = re.compile(r"\s")


@dataclass(eq=False)
class Embedder:
    """An embedding model, and what pins it. All but ``function`` is saved.

    ``name`` is the hub's, a folder's absolute path, or the function's. ``checksum`` covers the tokeniser, the
    ``weights`` file and its ``data`` files. ``probe`` is the vector of `PROBE`, and ``width`` its length. A model that
    is run ``by_library`` has the probe and no checksum. ``asked`` holds the user's options, if there were any.
    """

    name: str
    kind: Literal["hub", "folder", "function"]
    revision: str | None = None
    weights: str | None = None
    checksum: str | None = None
    pooling: str | None = None
    prompt: str = ""
    pools_prompt: bool = True
    max_tokens: int = _FIRST_TOKENS
    width: int | None = None
    probe: Vectors | None = None
    data: tuple[str, ...] = ()
    lower_case: bool = False
    by_library: bool = False
    asked: EmbeddingModel | None = None
    function: Embed | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        """The fields may come from a stranger's file, and the hub's client makes paths of the name and revision."""
        if self.kind == "hub" and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", self.name):
            raise InputError(f"the embedding model {self.name!r:.80} is no folder, and no name on the Hugging Face hub")
        if self.revision is not None and not self.revision.isalnum():
            raise InputError(f"the embedding model's revision must be a commit's hash; got {self.revision!r:.80}")
        if self.kind not in ("hub", "folder", "function") or self.pooling not in (None, *POOLINGS):
            raise InputError("the embedding model's kind or pooling is not known")

    @classmethod
    def pin(cls, source: EmbeddingSource, sample: str) -> Embedder:
        """The model as it is now. A function that only looks up known texts is measured on ``sample``."""
        if (found := cls._locate(source)).kind != "function":
            found = found._as_declared(found.asked or EmbeddingModel(found.name))
        try:
            found.probe = vector = found._call(found._checked, [PROBE])[0]
        except LookupError:
            vector = found._call(found._checked, [sample])[0]
        found.width = len(vector)
        return found

    @property
    def source(self) -> str | EmbeddingModel | None:
        """What to give as ``embeddings`` for this model again. A function has no such name."""
        if self.kind == "function":
            return None
        if not (asked := self.asked):
            return self.name
        prompt = None if asked.prompt is None else self.prompt  # Each option is shown as it is used.
        used = asked.max_tokens and self.max_tokens, asked.weights and self.weights
        return EmbeddingModel(self.name, prompt, asked.pieces, *used)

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
        keys = {text: hashlib.sha256(text.encode(errors="replace")).digest() for text in texts if text.strip()}
        vectors: dict[str, Any] = {text: self._remembered.get(key) for text, key in keys.items()}
        if new := [text for text, vector in vectors.items() if vector is None]:
            with progress("Embedding texts", len(new)) as advance:
                for start in range(0, len(new), BATCH):
                    batch = new[start : start + BATCH]
                    vectors.update(zip(batch, self._call(self._checked, batch), strict=True))
                    advance(len(batch))
            self._remembered |= {keys[text]: vectors[text] for text in new}
            if len(self._remembered) > (room := _REMEMBERED_BYTES // vectors[new[0]].nbytes):  # The older half goes.
                self._remembered = dict(list(self._remembered.copy().items())[-room // 2 :])
        blank = np.zeros(self.width or len(next(iter(vectors.values()), ())) or len(self.embed([PROBE])[0]), np.float32)
        return np.array([vectors.get(text, blank) for text in texts], np.float32).reshape(-1, len(blank))

    def __getstate__(self) -> dict[str, object]:
        """Without the open model or the vectors, so that it can be pickled, and its hash does not change with use."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def _locate(cls, source: EmbeddingSource) -> Embedder:
        if isinstance(source, EmbeddingModel):
            found = cls._locate(source.name)
            return replace(found, asked=replace(source, name=found.name))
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

    def _as_declared(self, asked: EmbeddingModel) -> Embedder:
        """In ONNX form where that gives the vectors of sentence-transformers, and else by that library."""
        if self.kind == "hub":  # The client keeps each revision in a folder of its name.
            self.revision = self._files.need(self._files.first(TOKENISER, "modules.json") or "config.json").parent.name
        if asked.max_tokens:
            self._files.check_length(asked.max_tokens)
        try:
            found = replace(self, **declared(self._files, asked.prompt, asked.max_tokens, asked.weights))
            found.checksum = found._encoder.checksum
        except NeedsLibrary as reason:
            need_library(self._files, reason)
            found = replace(self, by_library=True, prompt=asked.prompt, max_tokens=asked.max_tokens)  # type: ignore[arg-type]
            found.prompt, found.max_tokens = found._encoder.prompt, found._encoder.max_tokens
        return found

    @property
    def _files(self) -> Files:
        if self.kind == "folder" and not Path(self.name).is_dir():
            raise InputError(f"the embedding model's folder {self.name} is gone; give its new place to load()")
        return Files(self.name, self.kind == "hub", self.revision)

    @cached_property
    def _encoder(self) -> Any:
        return (LibraryEncoder if self.by_library else Encoder)(self._files, self)

    @cached_property
    def _remembered(self) -> dict[bytes, Vectors]:
        return {}

    @cached_property
    def _checked(self) -> Embed:
        """The model, once it has shown the same files or, where there are none to compare, the same probe vector."""
        function = self.function
        if self.kind != "function":
            function = partial(_in_pieces, self._encoder) if self.asked and self.asked.pieces else self._encoder
            if self.checksum:  # Processors round a quantised model differently, so its probe is no fair test.
                if self._encoder.checksum != self.checksum:
                    raise self._changed("its weights or its tokeniser are other files")
                return function
        if function is None:
            raise InputError(
                f"this model embeds by the function {self.name}: pass it again, load(path, embeddings=...)"
            )
        if self.probe is not None and (cosine := self._call(function, [PROBE])[0] @ self.probe) < _LEAST_COSINE:
            raise self._changed(f"its vector for a test text has cosine {cosine:.3f} with the saved one")
        return function

    def _call(self, function: Embed, texts: list[str]) -> Vectors:
        answer = function([text.encode(errors="replace").decode() for text in texts])  # without half an emoji
        try:
            vectors = np.asarray(answer.toarray() if hasattr(answer, "toarray") else answer, np.float64)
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


def _in_pieces(encoder: Encoder | LibraryEncoder, texts: list[str]) -> list[Vectors]:
    """The sum of the unit vectors of each text's pieces, weighted by their lengths."""
    return [
        list(map(len, pieces)) @ unit_rows(encoder(pieces)) for pieces in (_pieces(encoder, text) for text in texts)
    ]


def _pieces(encoder: Encoder | LibraryEncoder, text: str) -> list[str]:
    """Halve the text until each part fits, at the first space after its middle if one is near."""
    if len(text) < 2 or encoder.holds(text):
        return [text]
    space = _SPACE.search(text, len(text) // 2, 3 * len(text) // 4)
    middle = space.start() if space else len(text) // 2
    return [
        piece for half in (text[:middle], text[middle:]) if half.strip() for piece in _pieces(encoder, half.strip())
    ]
