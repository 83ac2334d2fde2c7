"""The vectors of models by name against those of sentence-transformers, which this needs installed, with onnx."""

from __future__ import annotations

import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

from comparisons import results
from comparisons.data import corpus
from pp_scope.features.embeddings import Embedder, EmbeddingModel

MINI, EXPORT = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
#: Each with the prompt that its makers ask for.
MODELS = {
    MINI: None,
    "intfloat/e5-small-v2": "query: ",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": None,
}


def texts() -> list[str]:
    """Tweets, reviews in Chinese, pages that every model cuts, and odd spacing and case."""
    chosen = [corpus(name)["text"][:count] for name, count in (("airline_tweets", 10), ("shopping_zh", 5))]
    pages = [text for text in corpus("webkb")["text"] if len(text) > 4000][:3]
    return [*chosen[0], *chosen[1], *pages, "  SHOUTED,\tand Spaced \n", "Ünïcödé 🙂"]


def exported(name: str, reference: Any, folder: Path) -> Path:
    """The model's own settings, beside its encoder in ONNX form."""
    import torch
    from huggingface_hub import snapshot_download

    class Tokens(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = reference[0].auto_model

        def forward(self, input_ids: Any) -> Any:
            return self.encoder(input_ids=input_ids).last_hidden_state

    shutil.copytree(
        snapshot_download(name, allow_patterns="*.json"), folder, ignore=shutil.ignore_patterns("*.safetensors")
    )
    with warnings.catch_warnings(action="ignore"):
        settings = {"input_names": ["input_ids"], "dynamic_axes": {"input_ids": [1]}, "dynamo": False}
        torch.onnx.export(Tokens().eval(), (torch.arange(8)[None],), str(folder / "model.onnx"), **settings)
    return folder


def measure() -> dict[str, Any]:
    from sentence_transformers import SentenceTransformer

    rows, sample = [], texts()

    def compare(name: str, how: str, source: EmbeddingModel, expected: Any) -> None:
        embedder = Embedder.pin(source, "")
        assert embedder.by_library == (how == "By the library")
        rows.append([name, how, float((embedder.embed(sample) * expected).sum(axis=1).min())])

    for name, prompt in MODELS.items():
        reference = SentenceTransformer(name)
        expected = reference.encode(sample, prompt=prompt, normalize_embeddings=True)
        with tempfile.TemporaryDirectory() as folder:
            compare(name, "ONNX", EmbeddingModel(exported(name, reference, Path(folder, "model")), prompt), expected)
            reference.save(str(saved := Path(folder, "saved")))
            compare(name, "By the library", EmbeddingModel(saved, prompt), expected)
        if name == MINI:
            longest = reference.max_seq_length
            compare(EXPORT, "ONNX", EmbeddingModel(EXPORT, max_tokens=longest), expected)
            quantised = EmbeddingModel(EXPORT, max_tokens=longest, weights="onnx/model_quantized.onnx")
            compare(EXPORT, "ONNX, quantised", quantised, expected)
    return {"models": rows}


def publish() -> None:
    rows = [[f"`{name}`", how, f"{cosine:.5f}"] for name, how, cosine in results.load("embedding_models")["models"]]
    results.publish("measurements/field.md", "faithful", results.table(["Model", "Run as", "Least cosine"], rows))


if __name__ == "__main__":
    results.command("embedding_models", __doc__, measure, publish)
