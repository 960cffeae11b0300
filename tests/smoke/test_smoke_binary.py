"""The binary checks, on tiny ELF files that are written here."""

import contextlib
import os
import struct
import sys
from importlib import machinery, metadata
from pathlib import Path

import numpy
import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from smoke.binary import elf, faults, installed, numpy_abi
from smoke.binary.demangle import readable
from smoke.binary.faults import Resolver
from smoke.binary.loader import Loader, read_cache
from smoke.binary.reach import certain_imports
from smoke.binary.survey import Survey
from smoke.model.report import NotPassed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the smoke suite runs on Linux only")
seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)

EXT = machinery.EXTENSION_SUFFIXES[0]
PYTHON = "{}.{}".format(*sys.version_info)
# Not 0, so that a reader that takes addresses for offsets fails.
BASE = 0x10000


def library(needs=(), uses=(), has=(), weak=(), soname="", rpath="", runpath="", gnu=True, data=b"", cpu=0):
    """A shared object. `uses` takes `name` or `name@VERSION@library`; `has`, `name` or `name@VERSION`."""
    strings = bytearray(b"\0")

    def text(value):
        strings.extend(value.encode() + b"\0")
        return len(strings) - len(value.encode()) - 1

    def chain(records):
        """Each record is its fields and what follows them; between the two goes the step to the next."""
        steps = [len(head) + 4 + len(tail) for head, tail in records[:-1]] + [0]
        return b"".join(h + struct.pack("<I", step) + t for (h, t), step in zip(records, steps, strict=False))

    tags = [(1, text(name)) for name in needs]
    tags += [(tag, text(value)) for tag, value in ((14, soname), (15, rpath), (29, runpath)) if value]
    rows = [(name, 0x10, 0) for name in uses] + [(name, 0x20, 0) for name in weak]
    rows += [(name, 0x12, 1) for name in has]
    indexes, symbols, versym = {"": 1}, bytes(24), bytes(2)
    for entry, info, section in rows:
        name, _, version = entry.partition("@")
        symbols += struct.pack("<IBxH16x", text(name), info, section)
        versym += struct.pack("<H", indexes.setdefault(version, len(indexes) + 1))
    defined, wanted = [], []
    for version, index in list(indexes.items())[1:]:
        name, _, source = version.partition("@")
        if source:
            entry = struct.pack("<IHHII", 0, 0, index, text(name), 0)
            wanted.append((struct.pack("<HHII", 1, 1, text(source), 16), entry))
        else:
            defined.append((struct.pack("<HHHHII", 1, 0, index, 1, 0, 20), struct.pack("<II", text(name), 0)))
    tables = {6: symbols, 0x6FFFFFF0: versym, 0x6FFFFFFC: chain(defined), 0x6FFFFFFE: chain(wanted)}
    if gnu:
        first = len(rows) + 1 - len(has)
        ends = [0] * (len(has) - 1) + [1] * bool(has)
        tables[0x6FFFFEF5] = struct.pack(f"<4IQI{len(ends)}I", 1, first, 1, 0, 0, first * bool(has), *ends)
    else:
        tables[4] = struct.pack("<II", 1, len(rows) + 1) + bytes(4 * (len(rows) + 2))
    body, start = b"", 64 + 2 * 56
    for tag, table in {**tables, 5: bytes(strings)}.items():
        if table:
            tags.append((tag, BASE + start + len(body)))
            body += table
    body += data
    dynamic = b"".join(struct.pack("<QQ", *tag) for tag in [*tags, (10, len(strings)), (11, 24), (0, 0)])
    at, size = start + len(body), start + len(body) + len(dynamic)
    with open(sys.executable, "rb") as python:
        cpu = cpu or struct.unpack("<18xH", python.read(20))[0]
    header = b"\x7fELF\2\1\1" + struct.pack("<9xHHIQQQI6H", 3, cpu, 1, 0, 64, 0, 0, 64, 56, 2, 64, 0, 0)
    header += struct.pack("<II6Q", 1, 6, 0, BASE, BASE, size, size, 1)
    header += struct.pack("<II6Q", 2, 6, at, BASE + at, BASE + at, len(dynamic), len(dynamic), 1)
    return header + body + dynamic


def numpy_user(major):
    strings = b"module compiled against ABI version 0x%x\0numpy.core._multiarray_umath\0"
    strings += b"numpy._core._multiarray_umath\0" * (major == 2)
    return library(uses=["PyImport_ImportModule", "PyCapsule_GetPointer"], data=strings)


def cache_of(entries, before=b""):
    table, strings = b"", b""
    for name, path in entries:
        key = 48 + 24 * len(entries) + len(strings)
        table += struct.pack("<IIIIQ", 0x303, key, key + len(name) + 1, 0, 0)
        strings += f"{name}\0{path}\0".encode()
    return (
        before + b"glibc-ld.so.cache1.1" + struct.pack("<II20x", len(entries), len(strings)) + table + strings
    )


class World:
    """An interpreter, its site-packages and a system, all made up."""

    def __init__(self, root):
        self.root, self.distributions, self.named, self.runtimes, self.env = root, [], [], {}, {}
        self.write("bin/python", library(has=["PyLong_FromLong"], rpath="$ORIGIN/../lib"))

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(self.root / path)

    def install(self, name, files, version="1.0", requires=(), named=True):
        info = f"site/{name}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
        self.write(f"{info}/METADATA", "\n".join(lines))
        self.write(f"{info}/RECORD", "".join(f"{path},,\n" for path in files))
        for path, content in files.items():
            self.write(f"site/{path}", content)
        key = name.replace("_", "-")
        self.distributions.append(installed.Distribution(key, metadata.PathDistribution(self.root / info)))
        self.named += [key] * named

    def package(self, binary, beside=(), source="from . import _c"):
        self.install("pkg", {"pkg/__init__.py": source, f"pkg/_c{EXT}": binary, **dict(beside)})

    def judge(self):
        """The first failure's message, or the optional files' names."""
        loader = Loader(str(self.root / "bin/python"), self.env, self.root / "ld.so.cache")
        survey = Survey(loader, self.distributions, self.named, self.runtimes)
        found = [*faults.libraries(survey), *faults.symbols(survey, Resolver(survey))]
        found += faults.numpy(survey, faults.numpy_builds(survey), "2.1.0")
        try:
            return [Path(entry["file"]).name for entry in faults.judge(survey, found)["optional"]]
        except NotPassed as failure:
            return str(failure)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("elf") / "x.so"


names = st.lists(st.text("abcXYZ_09", min_size=1, max_size=9), max_size=5, unique=True)


@seeded
@given(needs=names, uses=names, has=names, weak=names, gnu=st.booleans())
def test_the_reader_returns_what_was_written(scratch, needs, uses, has, weak, gnu):
    has = [*has, "PyInit_x"]
    versioned = [f"{name}@V{i}@lib{i}.so" if i % 2 else name for i, name in enumerate(uses)]
    scratch.write_bytes(library(needs, versioned, [f"{name}@OWN" for name in has], weak, "libx.so", gnu=gnu))
    file = elf.read(str(scratch))
    assert (file.needed, file.soname, file.versions) == (tuple(needs), "libx.so", {"OWN"})
    assert ["@".join(filter(None, (n.decode(), *rest))) for n, *rest in file.undefined] == versioned
    asked = {name.encode() for name in has[1:] + uses}
    expected = [(name.encode(), "OWN", "") for name in has if name.encode() in asked]
    assert elf.exports(str(scratch), asked) == expected


SAMPLE = {"needs": ["liba.so"], "uses": ["f@V@liba.so"], "has": ["g@W", "h"], "runpath": "$ORIGIN"}


@settings(seeded, max_examples=100)
@given(edits=st.lists(st.tuples(st.integers(4, 600), st.sampled_from([0, 1, 0x80, 0xFF])), max_size=12))
def test_a_corrupt_file_is_read_or_refused_and_a_cut_one_refused(scratch, edits):
    whole = library(**SAMPLE)
    data = bytearray(whole)
    for position, value in edits:
        data[position % len(data)] = value
    scratch.write_bytes(data)
    with contextlib.suppress(elf.Unreadable):
        assert elf.read(str(scratch)).path == str(scratch)
        assert {symbol.name for symbol in elf.exports(str(scratch), {b"g"})} <= {b"g"}
    scratch.write_bytes(whole[: sum(position for position, _ in edits) % len(whole)])
    with pytest.raises(elf.Unreadable):
        elf.read(str(scratch))


@pytest.mark.parametrize("pattern", ["random/_sfc64.*.so", "fft/_pocketfft_*.so", "../numpy.libs/libquad*"])
def test_the_reader_agrees_with_pyelftools_on_real_files(pattern):
    path = next(Path(numpy.__file__).parent.glob(pattern), None) or pytest.skip("not in this NumPy build")
    with path.open("rb") as stream:
        theirs = ELFFile(stream)
        section = theirs.get_section_by_name
        needed = [tag.needed for tag in section(".dynamic").iter_tags("DT_NEEDED")]
        table = section(".gnu.version_r").iter_versions()
        versions = {each["vna_other"]: (each.name, need.name) for need, entries in table for each in entries}
        undefined, defined = [], set()
        indexes = section(".gnu.version").iter_symbols()
        for symbol, index in zip(section(".dynsym").iter_symbols(), indexes, strict=True):
            name, binding = symbol.name.encode(), symbol["st_info"]["bind"]
            if symbol["st_shndx"] != "SHN_UNDEF" and binding != "STB_LOCAL":
                defined.add(name)
            elif binding == "STB_GLOBAL":
                undefined.append((name, *versions.get(index["ndx"], ("", ""))))
    ours = elf.read(str(path))
    assert undefined and defined
    assert (list(ours.needed), list(ours.undefined)) == (needed, undefined)
    assert set(ours.needed_versions) == {(source, name) for name, source in versions.values()}
    assert {symbol.name for symbol in elf.exports(str(path), defined | {undefined[0][0]})} == defined


def test_numpys_own_extension_is_recognised():
    (path,) = Path(numpy.__file__).parent.glob("linalg/_umath_linalg.*.so")
    assert numpy_abi.built_for(elf.read(str(path))) == int(numpy.__version__.partition(".")[0])


@pytest.mark.parametrize(
    ("symbol", "expected"),
    [
        ("_ZNK3c1010TensorImpl5sizesEv", "c10::TensorImpl::sizes"),
        ("_ZN5torch4lazy4NodeD2Ev", "torch::lazy::Node::~Node"),
        ("_ZN2at4nameB5cxx11Ev", "at::name[abi:cxx11]"),
        ("_ZTVN3c105ErrorE", "vtable for c10::Error"),
        ("_ZSt4sort3Foo", "std::sort"),
        *((same, same) for same in ("cblas_dgemm", "_ZN3c104ListIiE3getEv", "_ZN99aE", "_Z")),
    ],
)
def test_demangling(symbol, expected):
    assert readable(symbol) == expected


def test_the_cache_is_read_in_both_layouts_and_ignored_when_corrupt(world):
    entries = [("liba.so.1", "/a"), ("liba.so.1", "/b")]
    for before in (b"", b"ld.so-1.7.0" + bytes(5)):
        assert read_cache(Path(world.write("c", cache_of(entries, before)))) == {"liba.so.1": ["/a", "/b"]}
    assert read_cache(Path(world.write("c", cache_of(entries)[:60]))) == {}


@pytest.mark.parametrize(
    ("paths", "folder", "found"),
    [
        ({"rpath": "$ORIGIN/../../own"}, "own", True),
        ({"runpath": "/nowhere:${ORIGIN}/../../own"}, "own", True),
        ({"rpath": "$ORIGIN/../../own", "runpath": "/nowhere"}, "own", False),
        ({}, "own", False),
        ({}, "lib", True),
        ({"runpath": "/nowhere"}, "lib", False),
        ({"runpath": "/nowhere"}, "variable", True),
        ({"runpath": "/nowhere"}, "cached", True),
    ],
)
def test_the_search_path(world, paths, folder, found):
    world.write(f"{folder}/libdep.so.1", library(has=["f"]))
    world.write("foreign/libdep.so.1", library(cpu=0x999))
    world.env["LD_LIBRARY_PATH"] = f"{world.root}/foreign:{world.root}/variable"
    world.write("ld.so.cache", cache_of([("libdep.so.1", f"{world.root}/cached/libdep.so.1")]))
    world.package(library(["libdep.so.1"], ["f", "PyLong_FromLong"], weak=["hook"], **paths))
    missing = (
        "pkg 1.0 needs libdep.so.1, which the loader cannot find. "
        "Add the package that holds it to `system-packages`."
    )
    assert world.judge() == ([] if found else missing)


@pytest.mark.parametrize("kind", ["rpath", "runpath"])
def test_only_an_rpath_serves_the_libraries_further_down(world, kind):
    world.write("own/libone.so", library(["libtwo.so"]))
    world.write("own/libtwo.so", library(["libone.so"]))
    world.package(library(["libone.so"], **{kind: "$ORIGIN/../../own"}))
    assert world.judge() == [] if kind == "rpath" else "needs libtwo.so" in world.judge()


@pytest.mark.parametrize(
    ("source", "exported", "expected"),
    [
        ("import torch", "_ZN3c103newEv", []),
        ("import torch", "other", "torch_xla 2.8.1 needs symbol c10::new, which torch 2.9.0 lacks."),
        ("pass", "_ZN3c103newEv", "torch_xla 2.8.1 needs libc10.so, which the loader cannot find. Add"),
    ],
)
def test_a_library_that_an_undeclared_import_has_loaded(world, source, exported, expected):
    world.install("torch", {"torch/__init__.py": "", "torch/lib/libc10.so": library(has=[exported])}, "2.9.0")
    xlac = library(["libc10.so"], ["_ZN3c103newEv"])
    world.install(
        "torch_xla", {"torch_xla/__init__.py": f"{source}\nimport _XLAC", f"_XLAC{EXT}": xlac}, "2.8.1"
    )
    assert world.judge()[: len(expected) or None] == expected


@pytest.mark.parametrize("requires", [["base>=1"], []])
def test_only_a_dependency_may_supply_a_symbol_with_no_link(world, requires):
    world.install("base", {"base/libbase.so": library(has=["f"])}, named=False)
    world.install("pkg", {f"pkg{EXT}": library(uses=["f"])}, requires=requires)
    assert world.judge() == (
        [] if requires else "pkg 1.0 needs symbol f, which none of its libraries defines."
    )


@pytest.mark.parametrize(
    ("uses", "expected"),
    [
        ("f@GLIBC_2.38@libold.so", "a newer glibc: it asks for GLIBC_2.38, and LIB stops at GLIBC_2.36."),
        ("f@GLIBCXX_3.4.32@libold.so", "a newer libstdc++: it asks for GLIBCXX_3.4.32, and LIB stops at GL"),
        ("f@OTHER_1@libold.so", "symbol version OTHER_1, which LIB lacks."),
        ("f@GLIBC_2.36@libold.so", "symbol f, which LIB lacks."),
        ("PyNew_Thing", f"symbol PyNew_Thing, which Python {PYTHON} lacks."),
    ],
)
def test_symbol_versions(world, uses, expected):
    path = world.write("lib/libold.so", library(has=["f@GLIBC_2.4", "g@GLIBC_2.36", "h@GLIBCXX_3.4.30"]))
    world.package(library(["libold.so"], ["g@GLIBC_2.36@libold.so", "h", uses]))
    assert world.judge().startswith(f"pkg 1.0 needs {expected.replace(' LIB ', f' {path} ')}")


def test_libpython_is_named(world):
    # A RUNPATH keeps the interpreter's RPATH out, and no system has this file name.
    world.package(library([f"libpython{PYTHON}.so.1.9"], runpath="$ORIGIN"))
    assert f"needs libpython{PYTHON}.so.1.9, which is not on the loader's path" in world.judge()
    world.write(f"site/pkg/_c{EXT}", library(["libpython3.1.so.1.0"]))
    assert world.judge() == f"pkg 1.0 needs libpython3.1.so.1.0, but this is Python {PYTHON}."


@pytest.mark.parametrize(
    ("source", "certain"),
    [
        ("from ._c import f", True),
        ("import pkg._c.inner as x", True),
        ("from . import (\n    a,\n    _c,\n)", True),
        ("try:\n    from . import _c\nexcept ImportError:\n    raise RuntimeError", True),
        ("try:\n    from . import _c\nexcept ModuleNotFoundError:\n    pass", True),
        ("def go():\n    x = importlib.import_module('pkg._c')\n    go()\ngo()", True),
        ("try:\n    from . import _c\nexcept (OSError, ImportError):\n    _c = None", False),
        ("try:\n    from . import _c\nexcept:\n    pass", False),
        ("if gpu:\n    from . import _c", False),
        ("def later():\n    from . import _c", False),
        ("def go():\n    if cpu:\n        return\n    from . import _c\ngo()", False),
        ("'''\nfrom . import _c\n'''", False),
        ("from . import _c\nprint 'Python 2'", False),
    ],
)
def test_only_a_certain_import_makes_a_fault_an_error(world, source, certain):
    world.package(library(["libdriver.so.1"]), {"pkg/backend.py": "from . import _c"}, source)
    assert ("pkg._c" in certain_imports(source.encode(), "pkg")) == certain
    assert "needs libdriver.so.1" in world.judge() if certain else world.judge() == [f"_c{EXT}"]


def test_a_dependency_matters_once_a_named_package_imports_it(world):
    bootstrap = "def bootstrap():\n    native = importlib.import_module('cv2')\nbootstrap()"
    files = {"cv2/__init__.py": bootstrap, "cv2/cv2.abi3.so": library(["libNoGL.so.1"])}
    world.install("opencv-python", files, named=False)
    assert world.judge() == ["cv2.abi3.so"]
    files = {"app/__init__.py": "from .a.b import c", "app/a/__init__.py": "", "app/a/b.py": "import cv2"}
    world.install("app", files, requires=["opencv_python; extra == 'video'"])
    assert world.judge().startswith("opencv-python 1.0 needs libNoGL.so.1")


def test_damaged_files(world):
    beside = {"pkg/empty.so": b"", "pkg/script.so": "INPUT(-lx)", "pkg/arm.so": library(cpu=0x999)}
    world.package(library(), {**beside, "pkg/pipe.so": b"", "pkg/gone.so": b""})
    for name in ("pipe.so", "gone.so"):
        (world.root / "site/pkg" / name).unlink()
    os.mkfifo(world.root / "site/pkg/pipe.so")
    assert world.judge() == ["empty.so", "script.so", "arm.so", "pipe.so", "gone.so"]
    world.write(f"site/pkg/_c{EXT}", library()[:-20])
    assert world.judge() == f"pkg 1.0 is damaged: _c{EXT} is truncated or corrupt."


def test_a_libtpu_is_never_optional(world):
    world.runtimes = {"jax": world.write("libtpu.so", library(uses=["f"])), "torch_xla": None}
    assert world.judge() == "jax's libtpu needs symbol f, which none of its libraries defines."


def test_a_numpy_1_build_counts_unimported_unless_a_numpy_2_build_is_beside_it(world):
    world.write("bin/python", library(has=["PyImport_ImportModule", "PyCapsule_GetPointer"]))
    world.package(numpy_user(1), {"pkg/_new.so": numpy_user(2)}, source="")
    assert world.judge() == [f"_c{EXT}"]
    world.write("site/pkg/_new.so", library())
    assert world.judge().startswith("pkg 1.0 was built for NumPy 1 and cannot use numpy 2.1.0.")


def test_each_check_passes_and_fails_in_the_real_command(image):
    binaries = {"a": library(["libabsent.so.1"]), "b": library(uses=["absent"]), "c": numpy_user(1)}
    for name, content in binaries.items():
        image.install(f"pkg{name}", {f"pkg{name}{EXT}": ""})
        (image.site.root / f"pkg{name}{EXT}").write_bytes(content)
    image.install("numpy", {}, named=False)
    image.spec["packages"]["numpy"] = "2.1.0"
    run = image.run("--only", "binary:*")
    assert run.statuses == dict.fromkeys(["binary:libraries", "binary:symbols", "binary:numpy"], "failed")
    blamed = [[error["distribution"] for error in each["evidence"]["errors"]] for each in run.checks.values()]
    assert blamed == [["pkga 1.0"], ["pkgb 1.0"], ["pkgc 1.0"]]

    image.spec["named"] = []
    run = image.run("--only", "binary:*")
    assert run.code == 0
    assert [check["evidence"]["optional_count"] for check in run.checks.values()] == [1, 1, 1]


def test_version_tables_that_overlap_are_corrupt(tmp_path):
    steps = struct.pack("<I", 4) * 400 + bytes(32)
    data = library(uses=["a@V1@libc.so.6"], data=steps)
    address = data.index(struct.pack("<Q", 0x6FFFFFFE)) + 8
    data = data[:address] + struct.pack("<Q", BASE + data.index(steps)) + data[address + 8 :]
    (tmp_path / "a.so").write_bytes(data)
    with pytest.raises(elf.Unreadable, match="corrupt"):
        elf.read(str(tmp_path / "a.so"))
