"""Whatever the input and the surroundings, a command ends with a message."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from fixtures.world import tpuenv, write_target

from tpuenv import api
from tpuenv.cli.main import main

pytestmark = pytest.mark.usefixtures("folder")


def printed(encoding, *arguments):
    out = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(out):
        main(arguments)
    return out.buffer.getvalue()


def test_accented_text_in_an_ascii_locale():
    env = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-m", "tpuenv", "doctor"]
    done = subprocess.run(command, input="ValueError: café".encode("utf-16"), env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"") and b"ValueError: caf\\xe9" in done.stdout


def test_a_name_that_isnt_utf_8_is_printed_with_an_escape():
    name = os.fsdecode(b"caf\xe9.txt")
    Path(name).write_text("six==1.0")
    assert b"caf\\udce9.txt" in printed("utf-8", "diff", name, name)


def test_a_warning_fits_the_callers_stream():
    Path("é.txt").write_text("six==1.0\nsix==2.0")
    log = io.TextIOWrapper(io.BytesIO(), "ascii")
    api.diff("é.txt", "colab", log=log)
    assert b"\\xe9.txt lists two versions" in log.buffer.getvalue()


def test_output_that_cant_be_written_is_a_failure(capsys):
    with open("/dev/full", "w") as full, redirect_stdout(full):
        assert main(["--version"]) == 3
    assert "No space left" in capsys.readouterr().err


def test_closed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "Standard input is closed" in tpuenv("doctor", "-", status=2).err


def test_a_current_folder_that_is_gone(folder):
    (folder / "gone").mkdir()
    os.chdir("gone")
    (folder / "gone").rmdir()
    assert tpuenv("list", "--json", status=(2, 3)).json["error"]["kind"] != "bug"


@pytest.mark.parametrize(
    "arguments",
    [["doctor", "--deadline", "9" * 30], ["build", "colab", "--find-links", "x" * 5000]],
)
def test_an_argument_past_the_systems_limits(arguments):
    assert arguments[-2] in tpuenv(*arguments, status=2).err


def test_a_bug_is_one_json_object_with_no_login(monkeypatch):
    def broken(*_, **__):
        raise KeyError("https://me:s3cret@x.test")

    monkeypatch.setattr(api, "diff", broken)
    ran = tpuenv("diff", "a", "b", "--json", status=3)
    assert ran.json["error"]["kind"] == "bug" and "KeyError" in ran.err and "s3cret" not in ran.out + ran.err
    monkeypatch.setenv("TPUENV_TRACEBACK", "1")
    with pytest.raises(KeyError):
        tpuenv("diff", "a", "b")


def test_a_target_cant_take_the_name_of_the_os_pins():
    write_target("os.json")
    assert "Rename it" in tpuenv("lock", "os.json", status=2).err
    Path("lockfiles/os.json").mkdir(parents=True)
    tpuenv("lock", "colab", "--check")


def test_two_files_cant_name_one_target():
    write_target("mine")
    write_target("Mine")
    assert "both name the target mine" in tpuenv("lock", "mine", status=2).err


def test_a_broken_target_doesnt_hide_an_alias_and_a_hidden_file_is_no_target():
    write_target("z", more='alias = "last"')
    Path("images/a.toml").write_text("python =")
    Path("images/._z.toml").write_bytes(b"\0\5\26\7")
    assert "z has no lock yet" in tpuenv("diff", "last", "colab", status=2).err
    assert "._z" not in tpuenv("list").out


def test_a_number_too_long_for_python():
    write_target("t", more=f"format = {'9' * 5000}")
    assert "too long" in tpuenv("lock", "t", status=2).err
