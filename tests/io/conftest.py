import pytest

from pp_scope.io import ReadOptions, read_table


@pytest.fixture
def read(tmp_path):
    def read(name, content, wanted=(), allow_empty=False, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ReadOptions(**options), wanted, allow_empty)

    return read
