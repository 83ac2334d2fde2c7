import errno
import os
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

from pp_scope.errors import InputError
from pp_scope.io.output import atomic_write, check_outputs, locked, write_frames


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
        handle.write(b"new")
    assert earlier.read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_a_link_is_followed_and_permissions_are_kept(earlier):
    earlier.chmod(0o600)
    (link := earlier.with_name("link.csv")).symlink_to(earlier)
    with atomic_write(link) as handle:
        handle.write(b"new")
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


def test_a_full_device_is_reported_by_its_name():
    with pytest.raises(OSError, match=r"No space left.*/dev/full"):
        write_frames("/dev/full", [pd.DataFrame({"id": ["1"]})])


def test_a_second_run_is_refused_under_any_name_until_the_first_ends(earlier):
    (link := earlier.with_name("link.csv")).symlink_to(earlier)
    with (
        locked(earlier, None, "-"),
        pytest.raises(InputError, match=r"another run is writing .*link\.csv"),
        locked(link),
    ):
        pass
    with locked(link, earlier):
        pass
    assert set(earlier.parent.iterdir()) == {earlier, link}


@pytest.mark.parametrize("rows", [0, 2])
def test_booleans_and_tables_with_no_rows_keep_their_types(tmp_path, rows):
    frame = pd.DataFrame({"id": pd.Series(["a", "b"], dtype=object), "review": [True, False], "p": 0.5})[:rows]
    write_frames(tmp_path / "out.csv", [frame])
    assert (tmp_path / "out.csv").read_text().split() == ["id,review,p", "a,true,0.5", "b,false,0.5"][: rows + 1]
    write_frames(tmp_path / "out.parquet", [frame])
    assert list(map(str, pq.read_schema(tmp_path / "out.parquet").types)) == ["string", "bool", "double"]


def test_formulas_stay_text_and_numbers_stay_numbers(earlier):
    ids = ["=1+1", "@cell", " +A1", "-1", "+1", "'=x", "a=b"]
    write_frames(earlier, [pd.DataFrame({"=id": ids, "p": 0.5})])
    written = [line.removesuffix(",0.5") for line in earlier.read_text().splitlines()]
    assert written == ["'=id,p", "'=1+1", "'@cell", "' +A1", "-1", "+1", "''=x", "a=b"]


def test_the_next_run_removes_what_a_killed_one_left_but_not_what_a_living_one_writes(earlier):
    killed = "import os, sys; from pp_scope.io.output import atomic_write\nwith atomic_write(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed, earlier], check=True)
    [left] = earlier.parent.glob(".*.partial")
    with atomic_write(earlier) as slow:
        assert not left.exists()
        with atomic_write(earlier) as quick:
            quick.write(b"quick")
        slow.write(b"slow")
    assert earlier.read_text() == "slow" and list(earlier.parent.iterdir()) == [earlier]
