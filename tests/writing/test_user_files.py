"""The one way to write a user's file, under generated files, failures and signals."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.utils import checksums, user_files
from tpuenv.errors import InputError

OLD = st.sampled_from([None, b"", b"ours, and old", b"the user's"])
FILES = st.lists(
    st.tuples(OLD, st.sampled_from([0o600, 0o640, 0o755]), st.booleans()), min_size=1, max_size=3
)
OUR_FILES = FILES.filter(lambda found: all(old != b"the user's" for old, _, _ in found))
NEW = b"ours, and new" * 100
EVENTS = ("open", "os.rename", "os.link", "os.remove", "os.mkdir", "os.chmod")


def is_ours(data):
    return data.startswith(b"ours")


@contextmanager
def laid_out(found):
    """Gives a folder and its paths, each of which is absent or a file, and may be reached by a link."""
    with tempfile.TemporaryDirectory() as name:
        root, paths = Path(name), []
        for number, (old, mode, is_link) in enumerate(found):
            paths.append(real := root / f"in-{number % 2}/file-{number}")
            if old is not None:
                real.parent.mkdir(exist_ok=True)
                real.write_bytes(old)
                real.chmod(mode)
            if is_link:
                paths[-1] = root / f"link-{number}"
                paths[-1].symlink_to(real)
        yield root, paths


def write(paths, overwrite=False):
    user_files.write_together({user_files.claim(path, is_ours, overwrite): NEW for path in paths})


def everything(root):
    return {x: (x.lstat().st_mode, x.is_file() and x.read_bytes()) for x in root.rglob("*")}


def contents(paths):
    return [path.read_bytes() if path.exists() else None for path in paths]


def in_child(action):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        try:
            action()
            os._exit(0)
        except BaseException as error:
            os._exit(getattr(error, "errno", 1))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@given(FILES, st.booleans())
def test_all_files_are_replaced_or_none_and_a_users_only_on_request(found, overwrite):
    with laid_out(found) as (root, paths):
        before = everything(root)
        if not overwrite and b"the user's" in contents(paths):
            with pytest.raises(InputError, match="didn't write it"):
                write(paths)
            assert everything(root) == before
            return
        write(paths, overwrite)
        for path, (old, mode, is_link) in zip(paths, found, strict=True):
            assert (path.read_bytes(), path.is_symlink()) == (NEW, is_link)
            assert old is None or stat.S_IMODE(path.stat().st_mode) == mode
        assert not list(root.rglob(".*"))


@given(OUR_FILES, st.sampled_from(["HUP", "INT", "QUIT", "TERM", "KILL"]), st.integers(1, 20))
def test_a_signal_at_any_moment_leaves_whole_files(found, name, moment):
    number, seen = signal.Signals[f"SIG{name}"], []

    def hook(event, _):
        if event in EVENTS:
            seen.append(event)
            if len(seen) == moment:
                os.kill(os.getpid(), number)

    def action():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(number, signal.SIG_DFL)
        sys.addaudithook(hook)
        write(paths)
        assert len(seen) < moment

    with laid_out(found) as (root, paths):
        before = contents(paths)
        assert in_child(action) in (0, -number)
        if name == "KILL":
            assert all(now in (old, NEW) for now, old in zip(contents(paths), before, strict=True))
            write(paths)
        assert contents(paths) in (before, [NEW] * len(paths)) and not list(root.rglob(".*"))


@given(OUR_FILES, st.sampled_from(["fsync", "replace"]), st.data())
def test_a_failure_at_any_file_changes_nothing_and_names_it(found, step, data):
    failing, real, calls = data.draw(st.integers(0, len(found) - 1)), getattr(os, step), []

    def broken(*arguments):
        calls.append(arguments)
        if len(calls) == failing + 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with laid_out(found) as (root, paths):
        before = everything(root)
        with mock.patch.object(os, step, broken), pytest.raises(OSError) as caught:
            write(paths)
        assert everything(root) == before and caught.value.filename == str(paths[failing].resolve())


def test_a_file_that_is_edited_during_the_work_stays(tmp_path):
    output = user_files.claim(tmp_path / "a", is_ours, False)
    (tmp_path / "a").write_text("the user's")
    with pytest.raises(InputError):
        output.write(NEW)
    assert (tmp_path / "a").read_text() == "the user's"


@pytest.mark.parametrize("name", ["folder", "loop", "file/below"])
def test_a_path_that_can_be_no_file_is_refused_whatever_the_flag(folder, name):
    Path("folder").mkdir()
    Path("loop").symlink_to("loop")
    Path("file").touch()
    with pytest.raises(InputError, match="can't be written"):
        user_files.claim(Path(name), is_ours, True)


def test_a_pipe_is_written_to_and_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=write, args=([pipe],))
    writer.start()
    assert pipe.read_bytes() == NEW and pipe.is_fifo()
    writer.join()


def test_an_open_descriptor_is_added_to_and_one_for_reading_is_refused(tmp_path):
    (tmp_path / "log").write_bytes(b"earlier\n")
    with open(tmp_path / "log", "ab") as appending, open(tmp_path / "log") as reading:
        write([Path(f"/dev/fd/{appending.fileno()}")])
        with pytest.raises(InputError, match="not open for writing"):
            write([Path(f"/dev/fd/{reading.fileno()}")], overwrite=True)
    assert (tmp_path / "log").read_bytes() == b"earlier\n" + NEW


def test_standard_output_holds_the_file_alone(folder):
    command = [sys.executable, "-m", "tpuenv", "export", "jax-only", "--offline", "--output", "/dev/stdout"]
    done = subprocess.run(command, capture_output=True, check=True)
    assert done.stdout.startswith(b"# tpuenv-checksum") and not checksums.is_edited(done.stdout)
    assert (
        b"Wrote" in done.stderr and subprocess.run([*command, "--json"], capture_output=True).returncode == 2
    )


@given(st.text("ab <>\n", max_size=30), st.text("ab <>\n", max_size=30), st.data())
def test_a_checksum_shows_any_edit_but_one_of_line_ends(head, tail, data):
    sealed = checksums.filled(f"{head}{checksums.BLANK}{tail}".encode())
    assert not checksums.is_edited(sealed.replace(b"\n", b"\r\n") + b"\n")
    places = [*range(len(head) + 1), *range(len(sealed) - len(tail), len(sealed) + 1)]
    place = data.draw(st.sampled_from(places))
    assert checksums.is_edited(sealed[:place] + b"x" + sealed[place:])
