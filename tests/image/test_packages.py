import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import PathDistribution

import pytest
from fixtures import packages
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.archive import folder
from tpuenv._internal.conda.unpack import conda_entries, relocate
from tpuenv._internal.model.manifest import PREFIX, Conda, Wheel, site_packages
from tpuenv._internal.utils import ui
from tpuenv._internal.wheel.unpack import wheel_entries
from tpuenv.errors import FaultError

SITE = site_packages("3.12")
COMMON = {"name": "demo", "version": "1.0", "sha256": "0" * 64, "size": 1}


def install(tmp_path, files, **options):
    name, data = packages.wheel(
        "demo", "1.0", files=files, method=options.pop("method", zipfile.ZIP_DEFLATED)
    )
    (tmp_path / name).write_bytes(data)
    pin = Wheel(**COMMON, url=name, destination=SITE, **options)
    folder.write(wheel_entries(tmp_path / name, pin), tmp_path, PREFIX)
    return tmp_path / SITE.removeprefix(f"{PREFIX}/")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED, zipfile.ZIP_BZIP2])
def test_a_wheel_is_installed_as_pip_would(tmp_path, method):
    files = {
        "demo/__init__.py": "class App:\n    def main(): print('ran')\n",
        "demo/empty": "",
        "demo-1.0.data/scripts/tool": "#!python\nprint(1)\n",
        "demo-1.0.data/data/share/demo.txt": "text",
        "demo-1.0.data/platlib/native.so": "ELF",
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:App.main [extra]\n",
    }
    site = install(tmp_path, files, method=method)
    assert (tmp_path / "bin/tool").read_text() == f"#!{PREFIX}/bin/python\nprint(1)\n"
    assert (tmp_path / "bin/tool").stat().st_mode & 0o777 == 0o755
    assert (
        subprocess.check_output([sys.executable, "-B", tmp_path / "bin/demo"], env={"PYTHONPATH": site})
        == b"ran\n"
    )
    recorded = {
        path.locate().resolve(): path.size for path in PathDistribution(site / "demo-1.0.dist-info").files
    }
    present = {path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".whl"}
    assert recorded.keys() == present >= {site / "native.so", tmp_path / "share/demo.txt"}
    assert all(size == path.stat().st_size for path, size in recorded.items() if path.name != "RECORD")


def test_the_patched_libtpu_sets_no_variable_until_it_is_asked(tmp_path):
    code = "calls = []\ndef configure_library_path():\n  calls.append(1)\nconfigure_library_path()\n"
    site = install(tmp_path, {"libtpu/__init__.py": code}, patch="leave-library-path-unset")
    exec((site / "libtpu/__init__.py").read_text(), scope := {})
    assert scope["calls"] == [] and "configure_library_path" in scope


def test_a_wheel_cant_write_outside_its_place(tmp_path):
    with pytest.raises(FaultError, match="unsafe"):
        install(tmp_path, {"../../../../../etc/passwd": ""})


@pytest.mark.parametrize("suffix", [".conda", ".tar.bz2"])
def test_a_conda_package_is_moved_to_the_prefix(tmp_path, suffix):
    old = packages.PLACEHOLDER
    files = {
        "bin/script": f"#!{old}/bin/python",
        "lib/x.so": f"\0{old}/a:{old}/b\0end",
        "lib/__pycache__/x.pyc": "",
    }
    (tmp_path / "package").write_bytes(packages.conda_package(files, suffix))
    pin = Conda(**COMMON, url=f"demo{suffix}", destination=PREFIX, build="0")
    found = {
        entry.path: (entry.mode, entry.uid, entry.read())
        for entry in conda_entries(tmp_path / "package", pin)
    }
    moved = f"\0{PREFIX}/a:{PREFIX}/b".ljust(len(files["lib/x.so"]) - 3, "\0") + "end"
    assert found == {
        f"{PREFIX}/bin/script": (0o755, 0, f"#!{PREFIX}/bin/python".encode()),
        f"{PREFIX}/lib/x.so": (0o644, 0, moved.encode()),
    }


@given(st.lists(st.sampled_from([b"\0", b"/old/path", b"/old", b"x"]), max_size=20), st.integers(1, 12))
def test_relocation_moves_nothing_wherever_the_chunks_end(parts, size):
    data = b"".join(parts)
    found = b"".join(relocate([data[i : i + size] for i in range(0, len(data), size)], b"/old/path", b"/n"))
    assert found == b"\0".join(s.replace(b"/old/path", b"/n").ljust(len(s), b"\0") for s in data.split(b"\0"))


INFO = "demo-1.0.dist-info"
SOUND = {"demo.py": "print(1)\n" * 9, f"{INFO}/WHEEL": "Wheel-Version: 1.0\n", f"{INFO}/RECORD": ""}


def unpacked(tmp_path, data):
    (tmp_path / "demo.whl").write_bytes(data)
    pin = Wheel(**COMMON, url="demo.whl", destination=SITE)
    return [(entry.path, entry.read()) for entry in wheel_entries(tmp_path / "demo.whl", pin)]


def test_a_newer_wheel_format_is_refused_or_warned_of(tmp_path):
    with pytest.raises(FaultError, match=r"Wheel-Version 2\.0"):
        unpacked(tmp_path, packages.zipped(SOUND | {f"{INFO}/WHEEL": "Wheel-Version: 2.0\n"}))
    with ui.directed_to(None) as warnings:
        assert unpacked(tmp_path, packages.zipped(SOUND | {f"{INFO}/WHEEL": "wheel-version: 1.9\r\n"}))
    assert "Wheel-Version 1.9" in warnings[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({f"{INFO}/WHEEL": None}, "has no demo-1.0.dist-info/WHEEL"),
        ({f"{INFO}/WHEEL": "Wheel-Version: one"}, "no Wheel-Version"),
        ({f"{INFO}/RECORD": None}, "has no demo-1.0.dist-info/RECORD"),
        ({f"{INFO}/RECORD": "x" * 200_000}, "field limit"),
        ({f"{INFO}/entry_points.txt": "[console_scripts]\ndemo"}, "name = value"),
        ({"demo.py/inner": ""}, "both a file and a folder"),
    ],
)
def test_a_wheel_with_unsound_members(tmp_path, change, said):
    members = {name: text for name, text in (SOUND | change).items() if text is not None}
    with pytest.raises(zipfile.BadZipFile, match=said):
        unpacked(tmp_path, packages.zipped(members))


@pytest.mark.parametrize(
    ("offset", "value", "said"),
    [
        (10, b"\x63\0", "compression"),
        (10, b"\x0c\0", "Invalid data"),
        (24, b"\1\0\0\0", "larger than it declares"),
        (24, b"\0\1\0\0", "smaller than it declares"),
        (42, b"\0\0\1\0", "buffer"),
    ],
)
def test_a_wheel_whose_directory_lies(tmp_path, offset, value, said):
    data = bytearray(packages.zipped(SOUND))
    start = data.index(b"PK\1\2") + offset
    data[start : start + len(value)] = value
    with pytest.raises(zipfile.BadZipFile, match=said):
        unpacked(tmp_path, data)


def test_of_two_members_with_one_path_the_last_counts(tmp_path):
    found = unpacked(tmp_path, packages.zipped({"./demo.py": "first"} | SOUND | {"demo.py": "last"}))
    assert [data for path, data in found if path == f"{SITE}/demo.py"] == [b"last"]


def test_a_conda_package_with_a_damaged_list_of_paths(tmp_path):
    with tarfile.open(tmp_path / "package", "w:bz2") as archive:
        (tmp_path / "paths.json").write_text('{"paths": [1]}')
        archive.add(tmp_path / "paths.json", "info/paths.json")
    pin = Conda(**COMMON, url="demo.tar.bz2", destination=PREFIX, build="0")
    with pytest.raises(zipfile.BadZipFile, match=r"paths\.json is damaged"):
        list(conda_entries(tmp_path / "package", pin))
