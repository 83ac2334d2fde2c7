"""The files of a sentence-embedding model, on the Hugging Face hub or in a folder, and what they declare."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pp_scope.errors import InputError

TOKENISER = "tokenizer.json"
POOLINGS = {
    "mean": lambda tokens: tokens.mean(axis=0),
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "lasttoken": lambda tokens: tokens[-1],
    "weightedmean": lambda tokens: np.arange(1, len(tokens) + 1) @ tokens,
}
#: The length of a model that declares none. A tokeniser with no limit declares a huge one.
_USUAL_TOKENS, _NO_LIMIT = 512, 10**6
#: The settings of sentence_bert_config.json that are followed here, or that never change a text's vector.
_UNDERSTOOD = {"max_seq_length", "do_lower_case", "modality_config", "module_output_name", "unpad_inputs"}


class NeedsLibrary(InputError):
    """Only sentence-transformers itself gives this model's vectors. The message says what the model does."""


@dataclass(frozen=True)
class Files:
    """The files of a folder, or of one revision of a model on the hub (by default the latest)."""

    name: str
    on_hub: bool
    revision: str | None = None

    def first(self, names: Sequence[str]) -> tuple[str, Path] | None:
        """The first of these files that the model has, and where it is. Offline, the first that is cached."""
        return next(((name, path) for name in names if (path := self.find(name, certain=False))), None)

    def need(self, *names: str) -> Path:
        """As `first`, where the model is no use without one."""
        if found := self.first(names):
            return found[1]
        if not self.on_hub:
            raise InputError(f"the embedding model's folder {self.name} has no {' or '.join(names)}")
        place = "its cache, offline," if library("huggingface_hub").constants.HF_HUB_OFFLINE else "it"
        raise InputError(
            f"the embedding model {self.name!r} is no folder; on the Hugging Face hub, {place} has no {names[-1]}"
        )

    def find(self, name: str, certain: bool = True) -> Path | None:
        """Where the file is, or None if the model has none. A failure to find out is an error."""
        path = self._fetch(name, certain) if self.on_hub else Path(self.name, name)
        if path is None or not path.is_file():
            return None
        with path.open("rb") as handle:
            if handle.read(32).startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")
        return path

    def settings(self, name: str, kind: type = dict) -> Any:
        """The content of a JSON file, which is empty if the model has none."""
        path = self.find(name)
        try:
            content = json.loads(path.read_bytes()) if path else kind()
        except ValueError as error:
            raise InputError(f"{path} is not JSON: {error}") from None
        if not isinstance(content, kind):
            raise InputError(f"{path} is not a JSON {'object' if kind is dict else 'list'}")
        return content

    def _fetch(self, name: str, certain: bool) -> Path | None:
        hub = library("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the client's errors differ with its version and its HTTP library
            cause = error.__cause__ or error
            if 404 in [getattr(getattr(each, "response", None), "status_code", None) for each in (error, cause)]:
                if self.revision:  # Behind a mirror, the client does not note the absence for offline use itself.
                    home = Path(hub.constants.HF_HUB_CACHE, "--".join(["models", *self.name.split("/")]))
                    with suppress(OSError):
                        (mark := home / ".no_exist" / self.revision / name).parent.mkdir(parents=True, exist_ok=True)
                        mark.touch()
                return None
            if not hub.constants.HF_HUB_OFFLINE:
                raise InputError(
                    f"the embedding model {self.name!r} is no folder, and fetching its {name} from the Hugging Face "
                    f"hub failed ({type(cause).__name__}); try again, or set HF_HUB_OFFLINE=1 to use cached files"
                ) from None
            # The cache answers None only where it has never asked; it remembers a file that the hub lacks.
            if certain and hub.try_to_load_from_cache(self.name, name, revision=self.revision) is None:
                raise InputError(
                    f"offline, the cache cannot tell whether the embedding model {self.name!r} has a {name}, which "
                    "would change its vectors; fit once online, or give the folder of a whole copy of the model"
                ) from None
            return None


class Declared(NamedTuple):
    """How a model wants to be run. With no ``pooling``, it has its own or else takes the mean."""

    pooling: str | None
    prompt: str
    pools_prompt: bool
    max_tokens: int
    lower_case: bool

    @classmethod
    def read(cls, files: Files, prompt: str | None = None) -> Declared:
        """From the files of sentence-transformers. What `onnx.Encoder` would not follow raises `NeedsLibrary`."""
        model, tokeniser = files.settings("config.json"), files.settings("tokenizer_config.json")
        general, own = files.settings("config_sentence_transformers.json"), files.settings("sentence_bert_config.json")
        pooling, pools_prompt = _pooling(files, model)
        if prompt is None:
            prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
        rules = files.settings(TOKENISER)
        lowers = (rules.get("normalizer") or {}).get("lowercase")
        ends = (rules.get("post_processor") or {}).get("type", "ByteLevel") != "ByteLevel"
        others = {key for key, value in own.items() if value and value != "feature-extraction"} - _UNDERSTOOD
        for sign, what in [
            (others, f"sets {', '.join(sorted(others))}"),
            (set(own.get("modality_config") or ()) - {"text"}, "reads more than plain text"),
            (general.get("truncate_dim"), "shortens its vectors"),
            (tokeniser.get("truncation_side") == "left", "cuts long texts from the left"),
            (lowers is not None and tokeniser.get("do_lower_case", lowers) != lowers, "sets do_lower_case two ways"),
            (prompt and not pools_prompt and (pooling in ("cls", "weightedmean") or not ends), "pools past its prompt"),
        ]:
            if sign:
                raise NeedsLibrary(what)
        limits = [tokeniser.get("model_max_length"), model.get("max_position_embeddings")]
        longest = min((each for each in limits if each and 0 < each < _NO_LIMIT), default=_USUAL_TOKENS)
        return cls(
            pooling, prompt, pools_prompt, int(own.get("max_seq_length") or longest), bool(own.get("do_lower_case"))
        )


def _pooling(files: Files, model: dict[str, Any]) -> tuple[str | None, bool]:
    """The mode, and whether it takes in the prompt."""
    modules = files.settings("modules.json", list)
    steps = [str(module.get("type")).rpartition(".")[2] for module in modules]
    if modules and (steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])):
        raise NeedsLibrary(f"has the layers {', '.join(steps)}")
    if modules and modules[0].get("path"):
        raise NeedsLibrary(f"keeps its encoder in {modules[0]['path']}")
    name = f"{modules[1].get('path') if modules else '1_Pooling'}/config.json"
    if modules:
        files.need(name)
    pool = files.settings(name)
    modes = [key.split("_")[2] for key, on in pool.items() if key.startswith("pooling_mode_") and on]
    modes = sorted(set(np.ravel(pool.get("pooling_mode") or modes).tolist()))
    if len(modes) > 1 or not POOLINGS.keys() >= set(modes):
        raise NeedsLibrary(f"pools by {' and '.join(modes)}")
    if not modes and str(model.get("architectures")).count("ForCausalLM") and model.get("is_causal", True):
        modes = ["lasttoken"]
    return modes[0] if modes else None, pool.get("include_prompt", True)


def checksum(*paths: Path) -> str:
    """SHA-256 of the files' own digests."""
    total = hashlib.sha256()
    for path in paths:
        with path.open("rb") as handle:
            total.update(hashlib.file_digest(handle, "sha256").digest())
    return total.hexdigest()


def library(name: str) -> Any:
    """One of the packages of the extra."""
    try:
        return __import__(name)
    except ImportError:
        raise InputError("embeddings need an extra: pip install 'pp-scope[embeddings]'") from None
