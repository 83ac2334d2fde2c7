"""A model by name is run as its files declare, or refused. The model here is a table of one vector for each word."""

import json
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from pp_scope import EmbeddingModel, InputError, ScopeClassifier, load
from pp_scope.features.embeddings import Embedder
from tests.support.embedders import hashed

WORDS = ["[UNK]", "[CLS]", "[SEP]", "query", "fresh", "bread", "tennis"]
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 64)).astype(np.float32)
SINGLE = 1e-5  # sums of up to a thousand numbers in single precision
MODULES = [
    {"type": f"sentence_transformers.models.{kind}", "path": path}
    for kind, path in [("Transformer", ""), ("Pooling", "pool")]
]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(json.dumps(content))


def save_weights(path, table=TABLE, ids=onnx.TensorProto.INT64, **options):
    value = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Gather", ["table", "input_ids"], ["tokens"])],
        "table",
        [value("input_ids", ids, [1, "n"])],
        [value("tokens", onnx.TensorProto.FLOAT, [1, "n", 64])],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])
    onnx.save(model, path, **options)


@pytest.fixture
def folder(tmp_path):
    vocabulary = {word: place for place, word in enumerate(WORDS)}
    tokeniser = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    write(tmp_path / "model", {"tokenizer.json": tokeniser})
    save_weights(tmp_path / "model/model.onnx")
    return tmp_path / "model"


@pytest.fixture
def no_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)


def mean_of(words):
    total = TABLE[[WORDS.index(word) for word in words.split()]].sum(axis=0)
    return total / np.linalg.norm(total)


def vector(source, text):
    return Embedder.pin(source, "").embed([text])[0]


def fitted(source):
    return ScopeClassifier("flat", C=1.0, embeddings=source).fit(["fresh bread", "tennis"] * 2, [0, 1] * 2)


PROMPTED = {"config_sentence_transformers.json": {"prompts": {"q": "query "}, "default_prompt_name": "q"}}


@pytest.mark.parametrize(
    ("files", "text", "pooled"),
    [
        ({}, "Fresh bread", "[CLS] [UNK] bread [SEP]"),
        ({}, "bread " * 300 + "tennis", "[CLS] " + "bread " * 300 + "tennis [SEP]"),
        ({}, " " * 100_000 + "bread", "[CLS] bread [SEP]"),
        ({"sentence_bert_config.json": {"do_lower_case": True}}, "Fresh", "[CLS] fresh [SEP]"),
        ({"sentence_bert_config.json": {"max_seq_length": 3}}, "fresh bread", "[CLS] fresh [SEP]"),
        ({"tokenizer_config.json": {"model_max_length": 3}}, "fresh bread", "[CLS] fresh [SEP]"),
        ({"config.json": {"max_position_embeddings": 3}}, "fresh bread", "[CLS] fresh [SEP]"),
        ({"modules.json": MODULES, "pool/config.json": {"pooling_mode_cls_token": True}}, "bread", "[CLS]"),
        ({"1_Pooling/config.json": {"pooling_mode": "lasttoken"}}, "bread", "[SEP]"),
        (PROMPTED, "bread", "[CLS] query bread [SEP]"),
        (PROMPTED | {"1_Pooling/config.json": {"include_prompt": False}}, "bread", "bread [SEP]"),
        (
            {"config_sentence_transformers.json": {"prompts": {"classification": "query "}}},
            "bread",
            "[CLS] bread [SEP]",
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_what_the_files_declare_is_followed(folder, files, text, pooled):
    write(folder, files)
    assert_allclose(vector(folder, text), mean_of(pooled), atol=SINGLE)


def test_inputs_of_32_bits(folder):
    save_weights(folder / "model.onnx", ids=onnx.TensorProto.INT32)
    assert_allclose(vector(folder, "bread"), mean_of("[CLS] bread [SEP]"), atol=SINGLE)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules.json": [*MODULES, {"type": "models.Dense"}]}, "Pooling, Dense.*pip install sentence-transformers"),
        ({"modules.json": MODULES}, "has no pool/config.json"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "max"]}}, "pools by cls and max"),
        ({"config_sentence_transformers.json": {"truncate_dim": 8}}, "sets truncate_dim"),
        ({"tokenizer_config.json": {"split_special_tokens": True}}, "sets split_special_tokens"),
        ({"sentence_bert_config.json": {"tokenizer_args": {"padding_side": "left"}}}, "sets tokenizer_args"),
    ],
)
def test_what_would_not_be_followed_is_refused(folder, no_library, files, message):
    write(folder, files)
    with pytest.raises(InputError, match=message):
        fitted(folder)


def test_weights_in_a_second_file_are_pinned(folder):
    def save(table):
        (folder / "model.onnx_data").unlink(missing_ok=True)
        save_weights(folder / "model.onnx", table, save_as_external_data=True, location="model.onnx_data")

    save(TABLE)
    fitted(folder).save(saved := folder.parent / "saved")
    assert load(saved).predict(["tennis"]).tolist() == [1]
    save(TABLE[[0, 1, 2, 3, 4, 6, 5]])
    with pytest.raises(InputError, match="has changed since"):
        load(saved).predict(["tennis"])


def test_offline_a_file_that_was_never_asked_for_is_not_taken_as_absent(folder, monkeypatch):
    from huggingface_hub import constants

    home, revision = folder.parent / "models--some--model", "a" * 40
    (home / "snapshots").mkdir(parents=True)
    (home / "refs").mkdir()
    (home / "refs/main").write_text(revision)
    folder = folder.rename(home / "snapshots" / revision)
    absent = ["modules.json", "config.json", "tokenizer_config.json", "sentence_bert_config.json"]
    write(home / ".no_exist" / revision, dict.fromkeys([*absent, "config_sentence_transformers.json"]))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home.parent))
    with pytest.raises(InputError, match=r"cannot tell .* 1_Pooling/config.json"):
        fitted("some/model")
    write(folder, {"1_Pooling/config.json": {"pooling_mode": "cls"}})
    assert_allclose(vector("some/model", "bread"), mean_of("[CLS]"), atol=SINGLE)


def test_a_prompt_and_pieces_are_kept_by_a_saved_model_and_its_clone(folder):
    fitted(EmbeddingModel(folder, "query ", pieces=True, max_tokens=8)).save(saved := folder.parent / "saved")
    first, second = "tennis tennis tennis", "bread bread bread"
    expected = sum(len(piece) * mean_of(f"[CLS] query {piece} [SEP]") for piece in (first, second))
    for model in (load(saved), clone(load(saved)).fit(["fresh bread", "tennis"] * 2, [0, 1] * 2)):
        short, long = model.model_.schema.embedder.embed(["bread", f"{first} {second}"])
        assert_allclose(short, mean_of("[CLS] query bread [SEP]"), atol=SINGLE)
        assert_allclose(long, expected / np.linalg.norm(expected), atol=SINGLE)


def test_a_model_with_no_onnx_file_runs_through_the_library_and_is_pinned_by_its_probe(folder, no_library, monkeypatch):
    class Model:
        prompts, default_prompt_name, max_seq_length, salt = {"q": "query "}, "q", 128, ""

        def __init__(self, name, revision, trust_remote_code):
            assert name == str(folder) and not trust_remote_code

        def encode(self, texts, prompt, show_progress_bar):
            return hashed([prompt + text for text in texts], self.salt)

    (folder / "model.onnx").unlink()
    with pytest.raises(InputError, match=r"has no onnx/model.onnx.*pip install sentence-transformers"):
        fitted(folder)
    library = SimpleNamespace(SentenceTransformer=Model, __spec__=ModuleSpec("sentence_transformers", None))
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    fitted(folder).save(saved := folder.parent / "saved")
    expected = hashed(["query bread"])
    assert_allclose(
        load(saved).model_.schema.embedder.embed(["bread"]), expected / np.linalg.norm(expected), atol=SINGLE
    )
    Model.salt = "other weights"
    with pytest.raises(InputError, match="has changed since"):
        load(saved).predict(["bread"])


@pytest.mark.parametrize(
    "settings",
    [
        {"strip_accents": False},
        {"tokenize_chinese_chars": False},
        {"do_lower_case": True},
        {"tokenizer_class": "BertTokenizer"},  # which lowers the case unless it is told not to
    ],
    ids=str,
)
def test_settings_that_override_the_tokenisers_file_need_the_library(folder, no_library, settings):
    steps = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None, "lowercase": False}
    tokeniser = json.loads((folder / "tokenizer.json").read_text()) | {"normalizer": {"type": "BertNormalizer"} | steps}
    agreeing = {"strip_accents": None, "tokenize_chinese_chars": True, "do_lower_case": False}
    write(folder, {"tokenizer.json": tokeniser, "tokenizer_config.json": agreeing})
    assert_allclose(vector(folder, "bread"), mean_of("[CLS] bread [SEP]"), atol=SINGLE)
    write(folder, {"tokenizer_config.json": settings})
    with pytest.raises(InputError, match=r"sets (strip_accents|tokenize_chinese_chars|do_lower_case) in a way"):
        fitted(folder)


@pytest.fixture
def library(folder, monkeypatch):
    """Stands in for sentence-transformers, whose tokeniser fails if two threads are in it. It lists what it loaded."""
    loaded, users = [], []

    def alone(result):
        users.append(None)
        time.sleep(0.001)  # which lets another thread in
        assert len(users) == 1, "Already borrowed"
        users.pop()
        return result

    def load_model(name, revision, trust_remote_code):
        loaded.append(name)
        return SimpleNamespace(
            prompts={},
            default_prompt_name=None,
            max_seq_length=8,
            encode=lambda texts, **options: alone(hashed(texts)),
            tokenizer=lambda text, **options: alone(SimpleNamespace(input_ids=text.split())),
        )

    (folder / "model.onnx").unlink()
    monkeypatch.setitem(sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=load_model))
    return loaded


def test_threads_share_a_model_that_reads_in_pieces(folder, library):
    texts = [f"bread {number} " * 10 for number in range(16)]
    alone, shared = (Embedder.pin(EmbeddingModel(folder, pieces=True), "") for _ in range(2))
    with ThreadPoolExecutor(8) as pool:
        assert_allclose(list(pool.map(lambda text: shared.embed([text])[0], texts)), alone.embed(texts), atol=SINGLE)


@pytest.mark.parametrize("positions", [512, 514])
@pytest.mark.parametrize("by_library", [False, True])
def test_more_tokens_than_the_model_has_positions_are_refused(folder, request, positions, by_library):
    if by_library:
        request.getfixturevalue("library")
    write(folder, {"config.json": {"max_position_embeddings": positions}})
    assert Embedder.pin(EmbeddingModel(folder, max_tokens=512), "").max_tokens == 512
    with pytest.raises(InputError, match=r"max_tokens is 513, but .* at most 512"):
        fitted(EmbeddingModel(folder, max_tokens=513))


def edited(saved, old, new):
    """The saved file, with one text changed in its description."""
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(copy := saved.with_name("edited"), "w") as target:
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(old.encode(), new.encode()) if name.endswith(".json") else content)
    return copy


@pytest.mark.parametrize(
    "files",
    [
        {"modules.json": [{"type": "own_module.Layer", "path": ""}]},
        {"modules.json": [{"type": "sentence_transformers.models.Router", "path": ""}]},
        {"modules.json": [MODULES[0] | {"path": "../model"}]},
        {"modules.json": MODULES, "sentence_xlnet_config.json": {"model_args": {"weights_only": False}}},
        {
            "modules.json": [{"type": "sentence_transformers.models.Dense", "path": "dense"}],
            "dense/config.json": {"activation_function": "own_module.run"},
        },
    ],
    ids=["own layer", "layer that names others", "layer elsewhere", "pickled weights", "own activation"],
)
def test_a_saved_file_cannot_point_the_library_at_code(folder, library, files):
    write(folder, {"modules.json": MODULES})
    fitted(folder).save(saved := folder.parent / "saved")
    write(other := folder.with_name("other"), files)
    with pytest.raises(InputError, match=r"never run|outside it"):
        load(edited(saved, str(folder), str(other))).predict(["bread"])
    assert library == [str(folder)]


def test_a_name_on_the_hub_is_never_taken_for_a_folder(folder, library, monkeypatch):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(InputError, match="also the name of a folder"):
        Embedder(folder.name, "hub", by_library=True).embed(["bread"])
    assert not library


@pytest.mark.parametrize("revision", ["/elsewhere", "../up"])
def test_a_revision_that_is_a_path_is_refused_on_loading(folder, revision):
    fitted(folder).save(saved := folder.parent / "saved")
    with pytest.raises(InputError, match="revision"):
        load(edited(saved, '"revision": null', f'"revision": "{revision}"'))


def test_nothing_is_written_into_the_hubs_cache(tmp_path, monkeypatch):
    import huggingface_hub

    def absent(*arguments, **options):
        (error := OSError()).response = SimpleNamespace(status_code=404)
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", absent)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="has no"):
        Embedder("some/model", "hub", revision="a" * 40).embed(["bread"])
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_not_installed_by_the_projects_name(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(InputError, match=r"pip install '\.\[embeddings\]'"):
        fitted(folder)
