"""Truncated, damaged, foreign and newer files get one line that names them. Nothing in a file is run."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pp_scope import InputError, load
from pp_scope.storage import archive as storage
from tests.support import blobs

DOCUMENT = "pp_scope.json"


def refusal(path):
    with pytest.raises(InputError) as caught:
        load(path)
    [line] = str(caught.value).splitlines()
    assert str(path) in line
    return line


@pytest.fixture
def edited(folder, tmp_path):
    """A copy of the model with other members, other top-level keys, or a node as its metadata."""

    def edit(members=None, metadata=None, **keys):
        with zipfile.ZipFile(folder / "model") as archive:
            content = {name: archive.read(name) for name in archive.namelist()}
        document = json.loads(content[DOCUMENT])
        document["content"]["fields"]["metadata"] = metadata
        with zipfile.ZipFile(tmp_path / "edited", "w") as archive:
            for name, data in (content | {DOCUMENT: json.dumps(document | keys)} | (members or {})).items():
                archive.writestr(name, data)
        return tmp_path / "edited"

    assert load(edit(metadata="harmless")).metadata_ == "harmless"
    return edit


def npy(array):
    np.save(stream := io.BytesIO(), array, allow_pickle=True)
    return stream.getvalue()


@given(st.data(), st.sampled_from(["model", "scope"]))
def test_a_file_cut_anywhere_is_refused(folder, data, name):
    whole = (folder / name).read_bytes()
    (folder / "cut").write_bytes(whole[: data.draw(st.integers(2, len(whole) - 1))])
    assert "truncated or damaged" in refusal(folder / "cut")


@settings(max_examples=150)
@given(st.randoms(use_true_random=True))
def test_a_flipped_bit_is_refused_or_changes_nothing(folder, random):
    whole = (folder / "model").read_bytes()
    damaged = bytearray(whole)
    damaged[random.randrange(len(whole))] ^= 1 << random.randrange(8)
    (path := folder / "flipped").write_bytes(damaged)
    try:
        load(path).save(folder / "again")
    except InputError:
        refusal(path)
    else:
        assert (folder / "again").read_bytes() == whole


@given(st.sampled_from([b"", b"PK", b"PK\x03\x04", b"PK\x05\x06"]), st.binary())
def test_any_bytes_are_refused(folder, start, rest):
    (folder / "bytes").write_bytes(start + rest)
    refusal(folder / "bytes")


def test_foreign_files(tmp_path):
    (tmp_path / "table.csv").write_text("text,label\n")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"format": 1}))
    np.savez(tmp_path / "arrays.npz", np.eye(2))
    for path in tmp_path.iterdir():
        assert "is not a pp_scope model" in refusal(path)
    assert "is a folder" in refusal(tmp_path)
    assert "does not exist" in refusal(tmp_path / "absent")


def test_a_newer_file_asks_for_a_newer_release(edited):
    assert "has format 5, and this pp_scope reads up to format 4; upgrade" in refusal(edited(format=5))
    assert "'9.1'" in refusal(edited(metadata={"type": "invention", "fields": {}}, written_by="9.1"))


@pytest.mark.parametrize("document", ["", "[]", "{}", '{"format": "one"}', "[" * 100_000], ids=len)
def test_a_document_of_another_shape(edited, document):
    assert "damaged" in refusal(edited({DOCUMENT: document}))


def test_neither_a_pickled_array_nor_a_named_class_is_run(edited, tmp_path):
    marker = tmp_path / "marker"

    class Touch:
        def __reduce__(self):
            return marker.touch, ()

    pickled = npy(np.array([Touch()]))
    assert "allow_pickle" in refusal(edited({"0.npy": pickled}))
    assert "KeyError" in refusal(edited(metadata={"type": "io.open", "fields": {"file": str(marker), "mode": "w"}}))
    assert not marker.exists()
    np.load(io.BytesIO(pickled), allow_pickle=True)  # so this test could fail
    assert marker.exists()


def test_a_sparse_matrix_that_points_outside_itself(edited):
    parts = {"a.npy": npy(np.ones(1)), "b.npy": npy(np.array([7])), "c.npy": npy(np.array([0, 1]))}
    node = {"type": "sparse", "shape": [1, 2], "items": [{"type": "array", "file": name} for name in parts]}
    assert "must be < 2" in refusal(edited(parts, node))


def test_the_unpacked_size_is_limited_and_no_member_is_unpacked_twice(edited, monkeypatch):
    assert "damaged" in refusal(edited(metadata={"type": "array", "file": "0.npy"}))
    monkeypatch.setattr(storage, "MAX_UNPACKED_BYTES", 2**20)
    assert "more than the limit" in refusal(edited({"padding": bytes(2**20)}))


def with_an_array_cut_short(path, copy):
    """Write the copy once for each array, which then lacks its last row."""
    with zipfile.ZipFile(path) as archive:
        content = {name: archive.read(name) for name in archive.namelist()}
    for member in content.keys() - {DOCUMENT}:
        if (array := np.load(io.BytesIO(content[member]))).ndim and len(array):
            with zipfile.ZipFile(copy, "w") as archive:
                for name, data in (content | {member: npy(array[:-1])}).items():
                    archive.writestr(name, data)
            yield member


def test_a_file_with_any_array_cut_short(folder, tmp_path):
    blobs.model(0).adapt(blobs.blobs(0)[3]).save(tmp_path / "measured")
    for path in (folder / "scope", tmp_path / "measured"):
        said = [refusal(tmp_path / "cut") for _ in with_an_array_cut_short(path, tmp_path / "cut")]
        assert len(said) > 20 and all("damaged" in line for line in said)


@pytest.mark.parametrize("number", [1, 2, 3])
def test_an_old_file_with_any_array_cut_short(number, tmp_path):
    """Old files do not say what shapes their arrays had, so those must fit each other."""
    samples = sorted(Path(__file__).parent.glob(f"format_{number}/*.ppscope"))
    said = [refusal(tmp_path / "cut") for path in samples for _ in with_an_array_cut_short(path, tmp_path / "cut")]
    assert len(said) > 100 and all("damaged" in line for line in said)


@pytest.mark.parametrize("field", ["base", "function"])
def test_a_file_cannot_fill_a_field_that_holds_code(edited, field):
    assert "no file has" in refusal(edited(metadata={"type": "embedder", "fields": {field: "print"}}))
