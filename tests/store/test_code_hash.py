"""A cached thing depends on all of the code that writes it, and on no other."""

import re
import shutil
from pathlib import Path

import grimp
import pytest

from tpuenv._internal.cache import code_hash
from tpuenv._internal.layers import plan
from tpuenv._internal.prefix import packages

PACKAGE = "tpuenv._internal"
ROOT = Path(code_hash.__file__).parents[1]
WRITERS = [
    f"{path.parent.name}.{path.stem}"
    for path in sorted(ROOT.glob("*/*.py"))
    if re.search(r"\bcode_hash\(__name__", path.read_text("utf-8"))
]
BESIDES = {"layers.plan": plan.NOT_HASHED, "prefix.packages": packages.NOT_HASHED}
CACHED = {"layer": "layers.plan", "bytecode": "layers.bytecode", "package": "prefix.packages"}


def left_out(writer):
    return (*code_hash.PLUMBING, *BESIDES.get(writer, ()))


@pytest.fixture(scope="module")
def imports():
    """Gives what each module imports, as a real parser reads it."""
    graph = grimp.build_graph("tpuenv", cache_dir=None)

    def of(module):
        found = graph.find_modules_directly_imported_by(f"{PACKAGE}.{module}")
        return {name.removeprefix(f"{PACKAGE}.") for name in found} - {"tpuenv.errors"}

    return of


@pytest.fixture
def copy(tmp_path, monkeypatch):
    shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(code_hash, "_ROOT", tmp_path / "copy")
    return tmp_path / "copy"


def voided(path, text="\n"):
    """Appends to a file, and names the cached things whose keys change."""

    def hashes():
        hashed = code_hash.code_hash.__wrapped__
        return {thing: hashed(writer, BESIDES.get(writer, ())) for thing, writer in CACHED.items()}

    before = hashes()
    path.write_text(path.read_text("utf-8") + text, "utf-8")
    return {thing for thing, after in hashes().items() if after != before[thing]}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_import_of_a_writer_is_hashed_or_is_declared_to_be_left_out(writer, imports):
    hashed = code_hash.sources(writer, left_out(writer))
    missed = set().union(*map(imports, hashed)) - hashed.keys()
    assert not [name for name in missed if not {name, name.partition(".")[0]} & set(left_out(writer))]


def test_what_the_writers_use_of_the_modules_that_are_left_out(imports):
    """Add a module here only if it can't change what is written. Otherwise, take it out of PLUMBING."""
    hashed = {name for writer in CACHED.values() for name in code_hash.sources(writer, left_out(writer))}
    assert set().union(*map(imports, hashed)) - hashed == {
        *("cache.code_hash", "cache.inventory", "network.downloads"),
        *("utils.logins", "utils.parallel", "utils.process", "utils.ui"),
        *plan.NOT_HASHED,
        *packages.NOT_HASHED,
    }


@pytest.mark.parametrize(
    ("path", "things"),
    [
        ("archive/entries.py", {"layer", "bytecode", "package"}),
        ("model/manifest.py", {"layer", "bytecode", "package"}),
        ("wheel/unpack.py", {"layer", "bytecode", "package"}),
        ("layers/bytecode.py", {"layer", "bytecode"}),
        ("debian/trust.py", {"layer"}),
        ("oci/layer.py", {"layer"}),
        ("prefix/packages.py", {"package"}),
    ],
)
def test_an_edit_of_a_writer_voids_what_it_writes(copy, path, things):
    assert voided(copy / path) == things


def test_an_edit_of_other_code_voids_nothing(copy):
    others = ["debian/solver.py", "layers/making.py", "utils/ui.py", "prefix/checking.py", "prefix/record.py"]
    for path in [*map(copy.joinpath, others), *copy.glob("logs/*.py"), *copy.glob("registry/*.py")]:
        assert not voided(path), path


def test_a_new_import_is_hashed_too(copy):
    (copy / "utils/new.py").touch()
    voided(copy / "oci/layer.py", "\ndef late():\n    from tpuenv._internal.utils import (\n  new,\n)\n")
    assert voided(copy / "utils/new.py") == {"layer"}
