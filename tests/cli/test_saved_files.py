"""Every command reads a file as people save it."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from fixtures.world import tpuenv

from tpuenv import api
from tpuenv._internal.model.project import Project

pytestmark = pytest.mark.usefixtures("folder")

STORED = Path(__file__).parents[1] / "stored"
SAVED = {
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda text: text.replace("\n", "\r").encode(),
}
FREEZE = "# café\nsix==1.16.0\nflax==0.8.2\n"
as_saved = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def changes(first, second):
    return [
        (row["name"], row["from"], row["to"])
        for row in tpuenv("diff", first, second, "--json").json["changes"]
    ]


def asked_for(*options):
    tpuenv("new", "t", "--from", "colab", "--no-lock", "--copy", *options)
    return {str(one) for one in Project().target("t").requirements} - {
        str(one) for one in Project().target("colab").requirements
    }


@pytest.fixture
def piped(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@as_saved
def test_a_list_in_a_file_and_on_standard_input(save, piped):
    Path("a.txt").write_text("six==1.17.0\nflax==0.8.2\n")
    Path("b.txt").write_bytes(save(FREEZE))
    assert changes("a.txt", "b.txt") == [("six", "1.17.0", "1.16.0")]
    piped(save(FREEZE))
    assert changes("a.txt", "-") == [("six", "1.17.0", "1.16.0")]
    assert api.doctor(stream=io.BytesIO(save(FREEZE))).versions == {"flax": "0.8.2"}
    piped(save(FREEZE))
    assert asked_for("-r", "-") == {"six==1.16.0", "flax==0.8.2"}


@as_saved
def test_a_target_its_lock_and_a_certificate(save, shipped):
    before = tpuenv("status", STORED / "certificate-1.json", "--json").json
    shutil.copytree(shipped / "lockfiles/colab", "lockfiles/colab")
    shutil.copy(shipped / "lockfiles/os.json", "lockfiles")
    shutil.copytree(shipped / "images", "images")
    shutil.copy(STORED / "certificate-1.json", "c.json")
    for path in [path for path in Path().rglob("*") if path.is_file()]:
        path.write_bytes(save(path.read_text()))
    tpuenv("lock", "colab", "--check")
    assert changes("lockfiles/colab/manifest.json", shipped / "lockfiles/colab") == []
    assert tpuenv("status", "c.json", "--json").json["targets"][0] == before["targets"][0]
    assert api.doctor("c.json").versions == api.doctor(STORED / "certificate-1.json").versions


def test_a_comment_may_be_in_a_windows_code_page():
    Path("r.txt").write_bytes(FREEZE.encode("cp1252"))
    assert asked_for("-r", "r.txt") == {"six==1.16.0", "flax==0.8.2"}


def test_a_target_in_a_windows_code_page_is_refused():
    Path("images").mkdir()
    Path("images/t.toml").write_bytes('extends = "colab"\nenv = {A = "café"}'.encode("cp1252"))
    assert "save it again as UTF-8" in tpuenv("lock", "t", status=2).err


def test_two_files_joined_keep_all_their_lines():
    Path("r.txt").write_bytes("six==1.16.0\n".encode("utf-8-sig") + "flax==0.8.2\n".encode("utf-8-sig"))
    assert asked_for("-r", "r.txt") == {"six==1.16.0", "flax==0.8.2"}
    assert api.doctor("r.txt").versions == {"flax": "0.8.2"}


def test_utf_16_appended_to_utf_8_is_read_as_a_list_and_refused_as_requirements():
    Path("r.txt").write_bytes(b"six==1.16.0\r\n" + "flax==0.8.2\r\n".encode("utf-16-le"))
    assert api.doctor("r.txt").versions == {"flax": "0.8.2"}
    assert "save it again" in tpuenv("new", "t", "--from", "colab", "-r", "r.txt", status=2).err


def test_a_rotated_log_starts_with_nuls():
    assert api.doctor(stream=io.BytesIO(bytes(5000) + b"flax==0.8.2\n")).versions == {"flax": "0.8.2"}


def test_a_pipe_of_the_shells_is_read_once():
    def pipe(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        return f"/dev/fd/{reading}"

    assert changes(pipe("six==1.17.0"), pipe("six==1.16.0")) == [("six", "1.17.0", "1.16.0")]
    assert asked_for("-r", pipe(FREEZE)) == {"six==1.16.0", "flax==0.8.2"}


@pytest.mark.parametrize(
    "text",
    [
        "[worker 0] six==1.16.0\n[worker 0] flax==0.8.2\n",
        json.dumps({"message": FREEZE}),
        json.dumps([{"name": "six", "version": "1.16.0"}, {"name": "flax", "version": "0.8.2"}]),
    ],
)
def test_new_takes_a_list_out_of_a_log(text):
    Path("r.txt").write_text(text)
    assert asked_for("-r", "r.txt") == {"six==1.16.0", "flax==0.8.2"}
