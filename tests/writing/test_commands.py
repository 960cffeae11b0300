"""Every command writes through `user_files`, and none replaces a file of the user's unasked."""

import ast
import json
import os
import re
import shutil
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

import pytest
from fixtures import mishaps
from fixtures.world import locked, read_lock, tpuenv, write_target

import tpuenv as package
from tpuenv._internal.install import bundle
from tpuenv._internal.prefix import kernel_spec, place
from tpuenv._internal.utils import files
from tpuenv.cli.main import parser

SOURCE = Path(package.__file__).parent
BUNDLE = "export t --format=bundle --no-kernel"
# Each command that writes where a user's file may be, with those files.
WRITTEN = {
    "export t": ["pylock.toml"],
    "export t --format=cyclonedx": ["t.cdx.json"],
    BUNDLE: ["t-bundle/install.py", "t-bundle/part-0.tpuenv"],
    "certify t --output=out.json": ["out.json"],
    "certify t --report=out.json": ["out.json"],
    "status --output=site": [
        *("site/index.html", "site/badges/t.svg", "site/badges/t.json", "site/certificates/t.json"),
    ],
    "lock t --upgrade-os": ["lockfiles/os.json"],
}
ALSO_WRITING = [
    *("new mine --from=t -r r.txt", "new mine --from=t -r r.txt --overwrite --no-lock", "lock mine"),
    *("add mine six", "remove mine six"),
    *("build t --output=image", "install t --prefix=env --no-kernel"),
]
NOT_WRITING = {
    *("list", "rehearse", "publish", "verify", "run", "doctor", "compat", "diff", "bisect", "inspect"),
    *("cache", "completion"),
}
# These fill a folder that they have found to be tpuenv's own, by rules of their own.
OF_FOLDERS = {"t-bundle": "install/bundle.py", "image": "oci/layout.py"}
_watchers = []
sys.addaudithook(lambda event, arguments: _watchers and _watchers[0](event, arguments))


@pytest.fixture
def project(mirror, engine):
    locked("six")
    tpuenv("certify", "t")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextmanager
def other_writes():
    """Lists each change to the current folder that doesn't come from `user_files`."""
    found, root = [], os.getcwd()

    def watch(event, arguments):
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            paths = arguments[:1]
        elif event in ("os.rename", "os.link", "os.symlink"):
            paths = arguments[1:2]
        elif event in ("os.truncate", "shutil.rmtree") or (event == "os.remove" and arguments[1] == -1):
            paths = arguments[:1]
        else:
            return
        inside = "." if isinstance(paths[0], int) else os.path.relpath(os.fsdecode(paths[0]), root)
        # The check for disk space opens a file with no name, which shows as its folder.
        if inside == "." or inside.startswith(".."):
            return
        top = re.sub(r"^\.(.*)-tpuenv$", r"\1", inside.partition("/")[0])
        callers = " ".join(frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        # A prefix keeps the user's files by its record, which tests/prefix/ covers.
        if top != "env" and "user_files.py" not in callers and OF_FOLDERS.get(top, "\0") not in callers:
            found.append(inside)

    _watchers.append(watch)
    try:
        yield found
    finally:
        _watchers.clear()


def test_every_command_writes_through_user_files(project):
    commands = [*WRITTEN, *ALSO_WRITING]
    known = parser()._subparsers._group_actions[0].choices
    assert {command.split()[0] for command in commands} | NOT_WRITING == set(known)
    Path("r.txt").write_text("sympy")
    with other_writes() as found:
        for command in commands:
            tpuenv(*command.replace("=out.json", f"={len(everything())}.json").split())
        files.write(Path("stray"), b"")
    assert [name for name in found if not name.endswith(".partial")] == ["stray"]


def test_the_top_layers_have_no_other_way_to_write():
    writing = re.compile(
        r"\.(write_text|write_bytes|rename|touch|symlink_to)\(|\bfiles\.(write|atomic)\(|os\.replace\("
        r"|shutil\.(copy\w*|move)\(|open\(.*'[wax]b?\+?'"
    )
    paths = [
        path
        for floor in (
            "api",
            "cli",
            "_internal/new",
            "_internal/edit",
            "_internal/compare",
            "_internal/doctor",
            "_internal/status",
        )
        for path in (SOURCE / floor).rglob("*.py")
    ]
    calls = [
        (x, node) for x in paths for node in ast.walk(ast.parse(x.read_text())) if type(node) is ast.Call
    ]
    assert [path.name for path, call in calls if writing.search(ast.unparse(call))] == []
    assert writing.search(ast.unparse(ast.parse('path.open("wb")')))


def edits(data):
    yield b'{"mine": true}'
    yield data + b"\n# my note\n"
    yield data.replace(b"{", b'{"note": "mine",', 1) if data.startswith(b"{") else b"mine " + data
    if b"tpuenv-checksum" in data:
        yield data.replace(b"1", b"2") if b"<svg" in data else re.sub(rb"[a-z](?=[^a-z]*\Z)", b"x", data)
    if b'"color"' in data:
        yield re.sub(rb'"color": "\w+"', b'"color": "ff00ff"', data)


@pytest.mark.parametrize("command", WRITTEN)
def test_a_users_file_or_edit_is_replaced_only_on_request(project, mirror, engine, command):
    tpuenv(*command.split())
    tpuenv(*command.split())
    mirror.requests.clear()
    engine.container = None
    for path in map(Path, WRITTEN[command]):
        ours = path.read_bytes()
        for edited in edits(ours):
            path.write_bytes(edited)
            before = everything()
            said = tpuenv(*command.split(), status=2).err
            assert path.name in said and "--overwrite" in said and everything() == before
        path.write_bytes(ours)
    assert (mirror.requests, engine.container) == ([], None)
    path.write_bytes(b"mine")
    path.chmod(0o600)
    tpuenv(*command.split(), "--overwrite")
    assert path.read_bytes() != b"mine" and path.stat().st_mode & 0o777 == 0o600


def test_files_with_no_checksum_as_a_release_wrote_them_are_replaced(project):
    for command in ("export t", "export t --format=cyclonedx", "status --output=site", BUNDLE):
        tpuenv(*command.split())
        for path, data in everything().items():
            if path.name in ("t.cdx.json", "bundle.json"):
                content = json.loads(data)
                content.get("metadata", {}).pop("properties", None)
                content.pop("installer", None)
                path.write_bytes(files.pretty(content))
            elif path.name == "portable.py":
                path.unlink()
            else:
                path.write_bytes(re.sub(rb"(?m)^(#|<!--) tpuenv-checksum:.*\n", b"", data))
        tpuenv(*command.split())


def test_a_lock_keeps_the_users_requirements_and_a_copy_of_edited_ones(mirror):
    path = Path("lockfiles/t/requirements.txt")
    files.write(path, b"mine")
    assert "--overwrite" in tpuenv("new", "t", "--from=jax-only", status=2).err
    write_target("t", "six")
    assert "--overwrite" in tpuenv("lock", status=2).err and mirror.requests == []
    tpuenv("lock", "--overwrite")
    locked("six", "flax")
    assert len(list(path.parent.iterdir())) == 2
    for number, edit, flags in [(1, b"sympy\n", []), (2, b"# my note\n", ["--overwrite"])]:
        path.write_bytes(edited := path.read_bytes() + edit)
        write_target("t", f"six=={number}")
        assert f"edited-{number}.txt" in tpuenv("lock", *flags).err
        assert path.with_name(f"requirements.edited-{number}.txt").read_bytes() == edited
    assert read_lock().versions["six"] == "2.0"


def test_another_tools_image_keeps_its_name_in_a_layout(project):
    row = {"digest": "sha256:0", "annotations": {"org.opencontainers.image.ref.name": "t"}}
    files.write(Path("image/oci-layout"), b"{}")
    files.write(Path("image/index.json"), files.pretty({"manifests": [row]}))
    before = everything()
    assert "--overwrite" in tpuenv("build", "t", "--output=image", status=2).err and everything() == before
    tpuenv("build", "t", "--output=image", "--overwrite")
    tpuenv("build", "t", "--output=image")


def test_a_bundle_that_was_killed_as_it_moved_in_can_be_written_again(project):
    tpuenv(*BUNDLE.split())
    Path("t-bundle/dataset-metadata.json").write_text("mine")
    locked("six==1")
    tpuenv(*BUNDLE.split(), "--output=new")
    for moment in range(1, 2 * len(os.listdir("new"))):
        output, new = (
            Path(shutil.copytree("t-bundle", f"old-{moment}")),
            shutil.copytree("new", f"new-{moment}"),
        )
        assert mishaps.killed(lambda: bundle._move(Path(new), output), moment)  # noqa: B023
        bundle.check(output, overwrite=False)
        assert (output / "dataset-metadata.json").read_text() == "mine"


def test_a_kernel_that_the_user_has_edited_stays(project, monkeypatch):
    monkeypatch.setattr("tpuenv._internal.prefix.parts.kernel_pins", lambda _: read_lock().wheels)
    spec = kernel_spec.path("t")
    for prefix in ("first", "env"):
        tpuenv("install", "t", "--prefix", prefix)
    spec.write_text(edited := json.dumps(json.loads(spec.read_text()) | {"env": {"A": "1"}}))
    assert tpuenv("install", "t", "--prefix=env", "--json").json["kernel"] == "tpuenv-t"
    assert "--overwrite" in tpuenv("install", "t", "--prefix=other", status=2).err
    assert spec.read_text() == edited and not Path("other").exists()
    tpuenv("install", "t", "--prefix=other", "--overwrite")
    assert "/other/bin/python" in spec.read_text()


def test_a_bundles_installer_leaves_the_users_kernel_alone(tmp_path):
    files.write(tmp_path / place.KERNEL, b"")
    files.write(kernel_spec.path("t"), b"mine")
    assert kernel_spec.register(tmp_path, "t", print) is None and kernel_spec.path("t").read_text() == "mine"
    kernel_spec.path("t").write_bytes(kernel_spec.content(Path("/earlier"), "t"))
    assert kernel_spec.register(tmp_path, "t", print) and kernel_spec.starts(tmp_path, "t")


def test_a_users_file_in_an_old_bundle_isnt_taken_for_the_installers_newer_one(project):
    tpuenv(*BUNDLE.split())
    about, mine = Path("t-bundle/bundle.json"), Path("t-bundle/portable.py")
    about.write_text(json.dumps(json.loads(about.read_text()) | {"installer": {}}))
    mine.write_text("mine")
    assert "portable.py exists" in tpuenv(*BUNDLE.split(), status=2).err and mine.read_text() == "mine"
