"""A model by name is run as its files declare, or refused. The model here is a table of one vector for each word."""

import json
import sys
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
        ({"config_sentence_transformers.json": {"truncate_dim": 8}}, "shortens"),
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
