import errno
import os

import pandas as pd
import pytest

from pp_scope.errors import InputError
from pp_scope.io import atomic_write, check_outputs
from pp_scope.io.writing import write_frames


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    return tmp_path / "out.csv"


def test_an_interrupt_leaves_the_earlier_file_and_no_litter(earlier):
    def frames():
        yield pd.DataFrame({"id": ["1"]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_frames(earlier, frames())
    assert earlier.read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_full_disk_leaves_the_earlier_file_and_is_reported_by_its_name(earlier, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*out\.csv'$"), atomic_write(earlier) as handle:
        handle.write("new")
    assert earlier.read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_link_is_followed_and_permissions_are_kept(earlier):
    earlier.chmod(0o600)
    (link := earlier.with_name("link.csv")).symlink_to(earlier)
    with atomic_write(link) as handle:
        handle.write("new")
    assert link.is_symlink() and earlier.read_text() == "new"
    assert earlier.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_an_output_under_any_name(earlier, link):
    link(earlier, alias := earlier.with_name("alias.csv"))
    with pytest.raises(InputError, match="is an input of this command"):
        check_outputs([alias], [earlier])


def test_outputs_that_cannot_be_written_are_refused_before_the_work(tmp_path):
    for outputs, inputs, message in [
        ([tmp_path / "no/out.csv"], [], "does not exist"),
        ([tmp_path], [], "it is a folder"),
        ([tmp_path / "a", tmp_path / "a"], [], "two outputs"),
        ([tmp_path / "out.csv"], [tmp_path], "inside the input folder"),
    ]:
        with pytest.raises(InputError, match=message):
            check_outputs(outputs, inputs)


def test_formulas_stay_text_and_numbers_stay_numbers(earlier):
    ids = ["=1+1", "@cell", " +A1", "-1", "+1", "'=x", "a=b"]
    write_frames(earlier, [pd.DataFrame({"=id": ids, "p": 0.5})])
    written = [line.removesuffix(",0.5") for line in earlier.read_text().splitlines()]
    assert written == ["'=id,p", "'=1+1", "'@cell", "' +A1", "-1", "+1", "''=x", "a=b"]
