import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from dbn import DBNError, files
from dbn.files import atomically, locked, read_tensors, write_tensors


def test_the_home_folder_is_expanded(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    write_tensors(Path("~/m.safetensors"), "model", {"w": torch.ones(2)}, {"a": 1})
    assert (tmp_path / "m.safetensors").exists()
    assert read_tensors(Path("~/m.safetensors"), "model")[1] == {
        "a": 1,
        "format_version": files.FORMAT_VERSION,
    }


@pytest.mark.parametrize("name", ["a.csv.gz", "n" * 250 + ".npy"], ids=["short", "long"])
def test_two_writers_of_one_file_do_not_mix(name, tmp_path):
    with atomically(tmp_path / name) as first, atomically(tmp_path / name) as second:
        first.write_text("first")
        second.write_text("second")
        assert first.name.startswith(".") and first.name.endswith(name[-7:])
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "first")]


def in_use():
    error = PermissionError(errno.EACCES, "Access is denied", ".draft")
    error.winerror = 5
    return error


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device", ".draft"), "No space left"),
        ("pathlib.Path.replace", in_use(), "Windows cannot replace a file that is open"),
    ],
)
def test_a_disk_error_names_the_file_and_keeps_it(call, error, message, monkeypatch, tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(call, Mock(side_effect=error))
    with pytest.raises(DBNError, match=message) as caught, atomically(path) as draft:
        draft.write_text("new")
    assert str(path) in str(caught.value) and "draft" not in str(caught.value)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_in_the_place_of_a_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    for guard in (atomically, locked):
        with pytest.raises(DBNError, match=r"Could not write .*below"), guard(tmp_path / "file" / "below"):
            pass


def test_facts_may_outgrow_the_header(tmp_path):
    path, facts = tmp_path / "m.safetensors", {"ids": ["é" * 17_000_000]}
    write_tensors(path, "model", {"w": torch.ones(2)}, facts)
    tensors, read = read_tensors(path, "model")
    assert list(tensors) == ["w"] and read["ids"] == facts["ids"]
    with path.open("rb+") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"1")
    with pytest.raises(DBNError, match="checksum"):
        read_tensors(path, "model")


@pytest.mark.parametrize("error", [MemoryError, torch.OutOfMemoryError])
def test_a_lack_of_memory_is_not_called_damage(error, monkeypatch, tmp_path):
    write_tensors(tmp_path / "m", "model", {"w": torch.ones(2)}, {})
    monkeypatch.setattr(torch.Tensor, "clone", Mock(side_effect=error))
    with pytest.raises(error):
        read_tensors(tmp_path / "m", "model")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_that_was_read_is_not_kept_mapped(tmp_path):
    write_tensors(tmp_path / "m", "model", {"w": torch.ones(2)}, {})
    tensors, _ = read_tensors(tmp_path / "m", "model")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text() and tensors["w"].sum() == 2


def visit(folder):
    with locked(folder):
        return folder.is_dir()


def test_a_locked_folder_is_refused_until_it_is_left_clean(tmp_path):
    with locked(tmp_path / "run"), ThreadPoolExecutor(1) as pool:
        for attempt in (lambda: visit(tmp_path / "run"), pool.submit(visit, tmp_path / "run").result):
            with pytest.raises(DBNError, match="run is in use"):
                attempt()
    assert visit(tmp_path / "run") and not any((tmp_path / "run").iterdir())


HOLDER = """
import os, sys
from dbn.files import locked
with locked(sys.argv[1]):
    if os.fork() == 0:
        print("held", flush=True)
    sys.stdin.read()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_frees_the_folder_though_a_forked_child_lives_on(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(DBNError, match="in use"):
            visit(tmp_path)
        holder.kill()
        holder.wait()
        assert visit(tmp_path)
