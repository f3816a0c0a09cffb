import os
import shutil

import pytest

from cellmri.base import digests
from cellmri.base.digests import digest
from cellmri.base.files import sha256


@pytest.fixture
def movie(tmp_path):
    for name in ("0/0", "0/1", "0.json", "1/0"):
        (tmp_path / "movie" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "movie" / name).write_text(name)
    return tmp_path / "movie"


@pytest.fixture
def read(monkeypatch):
    """The files that get read. None counts as too new to remember."""
    files = []
    monkeypatch.setattr(digests, "_TICK_NS", -(10**9))
    monkeypatch.setattr(digests, "sha256", lambda file: files.append(file) or sha256(file))
    return files


def test_only_a_changed_file_is_read_again_even_if_it_keeps_its_size_and_time(movie, read):
    before, chunk = digest(movie), movie / "0/1"
    assert digest(movie) == before == sha256(movie) and len(read) == 4
    was = chunk.stat()
    while chunk.stat().st_ctime_ns == was.st_ctime_ns:
        chunk.write_text("9/9")
        os.utime(chunk, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert digest(movie) != before and read[4:] == [chunk]


def test_a_file_that_was_just_written_is_not_trusted_to_stay(movie):
    assert len({digest(movie) for text in ("a", "b", "c") if (movie / "0/0").write_text(text)}) == 3


def test_a_copy_is_the_same_data_and_a_renamed_or_linked_file_is_noticed(movie, tmp_path):
    copy = shutil.copytree(movie, tmp_path / "copy")
    (copy / ".DS_Store").touch()
    (copy / "1").rename(tmp_path / "elsewhere")
    (copy / "1").symlink_to(tmp_path / "elsewhere")
    (copy / "loop").symlink_to(copy)
    assert digest(copy) == digest(movie)
    (tmp_path / "elsewhere/0").rename(tmp_path / "elsewhere/1")
    assert digest(copy) != digest(movie)


def test_a_cache_that_cannot_be_written_only_costs_time(movie, read, monkeypatch):
    monkeypatch.setenv("CELLMRI_CACHE", str(movie / "0.json"))
    assert digest(movie) == digest(movie) == sha256(movie) and len(read) == 8
