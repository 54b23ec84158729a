import pytest

from gpkernels._io.files import write_text_atomically


def test_failed_atomic_write_preserves_existing_file(tmp_path):
    write_text_atomically(path := tmp_path / "record.json", "old")
    with pytest.raises(UnicodeEncodeError):
        write_text_atomically(path, "new \ud800")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
