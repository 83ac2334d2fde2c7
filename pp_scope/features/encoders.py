"""A sentence-embedding model, on the Hugging Face hub or in a folder, run as its own files declare.

It is run from its ONNX file where that gives the vectors of sentence-transformers, and else by that library.
A saved classifier may name any model, so nothing here runs a model's own code, or writes outside the hub's client.
"""

from __future__ import annotations

import hashlib
import json
import posixpath
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pp_scope.errors import InputError, install_advice, refusing

#: Where a model's weights are looked for, in this order. Quantised ones give nearly the same vectors, but not quite.
WEIGHTS = ("onnx/model.onnx", "model.onnx", "onnx/model_quantized.onnx", "model_quantized.onnx")
#: Files of format 1 name no weights, and took the quantised ones first.
_FIRST_WEIGHTS = WEIGHTS[2:] + WEIGHTS[:2]
#: The pooling of a model that has it built in, and the name of that output.
POOLED = "sentence_embedding"
#: A huge cell is not tokenised for nothing: this many characters for each token are tried first.
_CHARACTERS = 50
#: How protobuf writes the pair ("location", a file's name), which a tensor holds in place of its numbers.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")
TOKENISER = "tokenizer.json"
_SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    TOKENISER,
)
POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": partial(np.mean, axis=0),
    "cls": itemgetter(0),
    "max": partial(np.max, axis=0),
    "lasttoken": itemgetter(-1),
    "weightedmean": lambda tokens: np.arange(1, len(tokens) + 1) @ tokens,
}
#: The length of a model that declares none. A tokeniser with no limit declares a huge one.
_USUAL_TOKENS, _NO_LIMIT = 512, 10**6
#: The settings of sentence_bert_config.json that are followed here, or that never change a text's vector.
_UNDERSTOOD = {"max_seq_length", "do_lower_case", "modality_config", "module_output_name", "unpad_inputs"}
#: Other settings that are followed at these values only.
_ASSUMED = {"truncate_dim": None, "truncation_side": "right", "split_special_tokens": False}
#: Settings of tokenizer_config.json that override tokenizer.json, by their names there; and BERT's defaults for them.
_OVERRIDES = {"lowercase": "do_lower_case", "handle_chinese_chars": "tokenize_chinese_chars"}
_BERT = {"do_lower_case": True, "strip_accents": None, "tokenize_chinese_chars": True}
#: The layers of sentence-transformers whose files name no further code. It imports any other, even if told not to.
_OWN_LAYER = re.compile(
    r"sentence_transformers\.[\w.]*\b"
    r"(Transformer|Pooling|Normalize|Dense|LayerNorm|Dropout|StaticEmbedding|WeightedLayerPooling|CNN|LSTM)"
)
#: What else in a layer's settings would have code imported or unpickled.
_CODE = re.compile(r'"activation_function": "(?!torch\.nn\.)|"weights_only"|"trust_remote_code": (?!false)')
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_FAILED = "the embedding model failed on a text", "; if that is too long for the model, set max_tokens"
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_OWN_LOADING = "; if the model needs arguments or code of its own, load it yourself and pass it as embeddings"


class NeedsLibrary(InputError):
    """Only sentence-transformers itself gives this model's vectors. The message says what the model does."""


@dataclass(frozen=True)
class Files:
    """The files of a folder, or of one revision of a model on the hub (by default the latest)."""

    name: str
    on_hub: bool
    revision: str | None = None

    def first(self, *names: str) -> str | None:
        """The first of these files that the model has. Offline, the first that is cached."""
        return next(filter(self.find, names), None)

    def need(self, name: str) -> Path:
        """Where a file is that the model is no use without."""
        if path := self.find(name):
            return path
        where = " (it is no folder, so the Hugging Face hub was asked, or if offline its cache)" * self.on_hub
        raise InputError(f"the embedding model {self.name} has no {name}{where}")

    def find(self, name: str, certain: bool = False) -> Path | None:
        """Where the file is, or None. A failure to find out is an error, but offline only if it must be ``certain``."""
        if Path(name).anchor or ".." in Path(name).parts:
            raise InputError(f"the embedding model {self.name} has no file {name!r:.80}, which lies outside it")
        path = self._fetch(name, certain) if self.on_hub else Path(self.name, name)
        if path is None or not path.is_file():
            return None
        with path.open("rb") as handle:
            if handle.read(32).startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder")
        return path

    def settings(self, name: str, kind: type = dict, certain: bool = True) -> Any:
        """The content of a JSON file, which is empty if the model has none."""
        path = self.find(name, certain)
        with suppress(ValueError):
            if isinstance(content := json.loads(path.read_bytes()) if path else kind(), kind):
                return content
        raise InputError(f"{path} does not hold a {kind.__name__} in JSON")

    def check_length(self, max_tokens: int) -> None:
        """Refuse more tokens than the model has positions. RoBERTa's 514 and the like count two that it cannot use."""
        positions = self.settings("config.json").get("max_position_embeddings") or 0
        limit = positions - 2 * (positions % 8 == 2) or self.settings("tokenizer_config.json").get("model_max_length")
        if limit and 0 < limit < max_tokens:
            raise InputError(f"max_tokens is {max_tokens}, but the embedding model {self.name} reads at most {limit}")

    def _fetch(self, name: str, certain: bool) -> Path | None:
        hub = library("huggingface_hub")
        try:
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the client's errors differ with its version and its HTTP library
            cause = error.__cause__ or error
            if 404 in [getattr(getattr(each, "response", None), "status_code", None) for each in (error, cause)]:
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


def declared(files: Files, prompt: str | None, max_tokens: int | None, weights: str | None) -> dict[str, Any]:
    """How an `Embedder` is to run, by the model's files. What `Encoder` would not follow raises `NeedsLibrary`."""
    if not (weights := weights or files.first(*WEIGHTS)) or not files.first(TOKENISER):
        raise NeedsLibrary(f"has no {WEIGHTS[0]}, or no {TOKENISER}")
    model, tokeniser, general, own, rules = map(files.settings, _SETTINGS)
    pooling, pools_prompt = _pooling(files, model)
    if prompt is None:
        prompt = (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
    steps = (rules.get("pre_tokenizer") or {}) | (rules.get("normalizer") or {})
    assumed = _ASSUMED | {_OVERRIDES.get(name, name): value for name, value in steps.items()}
    given = (_BERT if "BertTokenizer" in str(tokeniser.get("tokenizer_class")) else {}) | general | tokeniser
    odd = {key for key in assumed.keys() & given if given[key] != assumed[key]}
    odd |= {key for key, value in own.items() if value and value != "feature-extraction"} - _UNDERSTOOD
    odd |= set(own.get("modality_config") or ()) - {"text"}
    has_ends = (rules.get("post_processor") or {}).get("type", "ByteLevel") != "ByteLevel"
    if prompt and not pools_prompt and (pooling in ("cls", "weightedmean") or not has_ends):
        odd.add("include_prompt")
    if odd:
        raise NeedsLibrary(f"sets {', '.join(sorted(odd))} in a way that is not followed from ONNX")
    limits = tokeniser.get("model_max_length"), model.get("max_position_embeddings")
    longest = min((each for each in limits if each and 0 < each < _NO_LIMIT), default=_USUAL_TOKENS)
    return {
        "weights": weights,
        "data": _data_files(weights, files.need(weights)),
        "pooling": pooling,
        "prompt": prompt,
        "pools_prompt": pools_prompt,
        "max_tokens": max_tokens or int(own.get("max_seq_length") or longest),
        "lower_case": bool(own.get("do_lower_case")),
    }


def _pooling(files: Files, model: dict[str, Any]) -> tuple[str | None, bool]:
    """The mode, and whether it takes in the prompt."""
    modules = files.settings("modules.json", list)
    steps = [str(module.get("type")).rpartition(".")[2] for module in modules]
    name = "1_Pooling/config.json"
    if modules:
        if steps not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]) or modules[0].get("path"):
            raise NeedsLibrary(f"has the layers {', '.join(steps)}, in a layout that is not run from ONNX")
        files.need(name := f"{modules[1].get('path')}/config.json")
    pool = files.settings(name)
    modes = [key.split("_")[2] for key, on in pool.items() if key.startswith("pooling_mode_") and on]
    modes = sorted(set(np.ravel(pool.get("pooling_mode") or modes).tolist()))
    if len(modes) > 1 or not POOLINGS.keys() >= set(modes):
        raise NeedsLibrary(f"pools by {' and '.join(modes)}")
    if not modes and "ForCausalLM" in str(model.get("architectures")) and model.get("is_causal", True):
        modes = ["lasttoken"]
    return modes[0] if modes else None, pool.get("include_prompt", True)


def library(name: str, problem: str = f"embeddings need an extra: {install_advice('embeddings')}") -> Any:
    """An optional package."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(problem) from None


def _data_files(name: str, path: Path) -> tuple[str, ...]:
    """The further files in which the weights file of this ``name`` keeps its numbers, as large models do."""
    content = path.read_bytes()
    found = {content[each.end() : each.end() + ord(each[1])] for each in _LOCATION.finditer(content)}
    return tuple(sorted(posixpath.join(posixpath.dirname(name), each.decode(errors="replace")) for each in found))


class Encoder:
    """A function from texts to vectors. It is run as an `Embedder` has it ``declared``."""

    def __init__(self, files: Files, declared: Any) -> None:
        tokenizers, runtime = library("tokenizers"), library("onnxruntime")
        names = TOKENISER, declared.weights or files.first(*_FIRST_WEIGHTS) or WEIGHTS[0], *declared.data
        tokeniser, weights, *_ = paths = list(map(files.need, names))
        #: SHA-256 of the files' own digests.
        self.checksum: str | None = hashlib.sha256(b"".join(map(_digest, paths))).hexdigest()
        with refusing(f"the embedding model {weights} or its tokeniser is damaged"):
            loaded = tokenizers.Tokenizer.from_file(str(tokeniser))
            self._session = runtime.InferenceSession(weights, providers=["CPUExecutionProvider"])
        if hasattr(loaded, "compile"):  # tokenizers 1 and later
            loaded.padding, loaded.truncation = None, tokenizers.Truncation(max_length=declared.max_tokens)
            loaded = loaded.compile()
        else:
            loaded.no_padding()
            loaded.enable_truncation(declared.max_tokens)
        self._tokeniser, self._declared = loaded, declared
        self._inputs = {
            each.name: np.int32 if "int32" in each.type else np.int64 for each in self._session.get_inputs()
        }
        for name in self._inputs.keys() - _INPUTS:
            raise NeedsLibrary(f"needs the input {name!r}")
        outputs = [output.name for output in self._session.get_outputs()]
        preferred = [POOLED] * (declared.pooling is None) + ["last_hidden_state", "token_embeddings"]
        self._output = next(filter(outputs.count, preferred), outputs[0])
        skips = declared.prompt and not declared.pools_prompt and declared.pooling != "cls"
        self._skipped = len(self._encoded("").ids) - 1 if skips else 0

    def __call__(self, texts: list[str]) -> NDArray[np.floating]:
        """Texts go one at a time. A quantised model scales each batch as a whole, so they would affect each other."""
        return np.array(list(map(self._vector, texts)))

    def holds(self, text: str) -> bool:
        """Whether the model reads all of this text."""
        return len(self._encoded(text).ids) < self._declared.max_tokens

    def _encoded(self, text: str, characters: int = _CHARACTERS) -> Any:
        """Spaces and the like give no token, so a start that falls short of the limit is made longer."""
        prompt, end = self._declared.prompt, characters * self._declared.max_tokens
        start = prompt + text[:end]
        encoded = self._tokeniser.encode(start.lower() if self._declared.lower_case else start)
        is_enough = end >= len(text) or len(encoded.ids) >= self._declared.max_tokens
        return encoded if is_enough else self._encoded(text, 4 * characters)

    def _vector(self, text: str) -> NDArray[np.floating]:
        encoded = self._encoded(text)
        values = encoded.ids, encoded.attention_mask, encoded.type_ids, range(len(encoded.ids))
        given = dict(zip(_INPUTS, values, strict=True))
        with refusing(*_FAILED):
            inputs = {name: np.array([given[name]], kind) for name, kind in self._inputs.items()}
            [[output]] = self._session.run([self._output], inputs)
        return output if output.ndim == 1 else POOLINGS[self._declared.pooling or "mean"](output[self._skipped :])


class LibraryEncoder:
    """As `Encoder`, by sentence-transformers. Where no prompt or length is ``declared``, the model's own hold."""

    checksum = None

    def __init__(self, files: Files, declared: Any) -> None:
        load = need_library(files, "is not run from ONNX").SentenceTransformer
        if code := _named_code(files):
            raise InputError(f"the embedding model {files.name} {code}, which is never run{_OWN_LOADING}")
        with refusing(f"the embedding model {files.name} could not be loaded by sentence-transformers", _OWN_LOADING):
            self._model = model = load(files.name, revision=files.revision, trust_remote_code=False)
        own = model.prompts.get(model.default_prompt_name) or ""
        self.prompt: str = own if declared.prompt is None else declared.prompt
        if declared.max_tokens not in (None, 0, model.max_seq_length):
            model.max_seq_length = declared.max_tokens
        #: Zero for a model that reads a text of any length.
        self.max_tokens = int(np.nan_to_num(model.max_seq_length or 0, posinf=0))
        self._lock = threading.Lock()  # Each call changes the settings of the model's tokeniser.

    def __call__(self, texts: list[str]) -> Any:
        """A vector for each text."""
        with self._lock, refusing(*_FAILED):
            return self._model.encode(texts, prompt=self.prompt, show_progress_bar=False)

    def holds(self, text: str) -> bool:
        """Whether the model reads all of this text."""
        if not (most := self.max_tokens):
            return True
        with self._lock:
            return len(self._model.tokenizer(self.prompt + text, truncation=True, max_length=most).input_ids) < most


def need_library(files: Files, reason: object) -> Any:
    """The package sentence-transformers."""
    advice = "so it needs its own library: pip install sentence-transformers"
    return library("sentence_transformers", f"the embedding model {files.name} {reason}, {advice}")


def _digest(path: Path) -> bytes:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").digest()


def _named_code(files: Files) -> str | None:
    """How the model's files would make sentence-transformers run code that is not the library's own, if they would."""
    if files.on_hub and Path(files.name).exists():
        return "is also the name of a folder here, which the library would take, with any code in it"
    for module in files.settings("modules.json", list, certain=False):
        if not (isinstance(module, dict) and _OWN_LAYER.fullmatch(str(module.get("type")))):
            return f"names the layer {module!r:.100}"
        names = [f"sentence_{family}_config.json" for family in _FAMILIES if module["type"].endswith("Transformer")]
        for name in (posixpath.join(str(module.get("path", "")), name) for name in names or ["config.json"]):
            if _CODE.search(json.dumps(files.settings(name, certain=False))):
                return f"names code in {name}"
    return None
