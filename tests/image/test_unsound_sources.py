"""A source that breaks the rules of building is named, and nothing is resolved for it."""

import io
import tarfile
from pathlib import Path

import pytest
from fixtures import packages, sources
from fixtures.world import tpuenv, write_target

pytestmark = pytest.mark.usefixtures("mirror")


def refusal(data):
    Path("own-1.0.tar.gz").write_bytes(data)
    write_target("t", "own @ ./own-1.0.tar.gz")
    return tpuenv("lock", "t", status=1).err


def sdist(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            info = tarfile.TarInfo(f"own-1.0/{path}")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('build-system.requires = "setuptools"', "Expected `array`, got `str`"),
        ('build-system.requires = ["--index-url http://127.0.0.1:1"]', "is not a requirement"),
        ("build-system.build-backend = 1", "build-backend"),
        ('build-system.backend-path = "."', "backend-path"),
        ('build-system = "setuptools"', "[build-system]"),
        ("[build-system", "Its pyproject.toml is not valid TOML"),
    ],
)
def test_a_build_system_of_the_wrong_shape(text, said):
    assert said in refusal(sdist({"pyproject.toml": text}))


@pytest.mark.parametrize(
    ("backend", "said"),
    [
        ("def get_requires_for_build_wheel(*_): return 'six'", "no list of requirements"),
        ("def build_wheel(*_): pass", "made no wheel"),
        ("def build_wheel(to, *_): open(to + '/a.whl', 'w'); return 'a.whl'", "is damaged"),
    ],
)
def test_a_backend_that_answers_wrongly(tmp_path, backend, said):
    packages.publish(tmp_path / "mirror", packages.wheel("backend", "1.0", files={"backend.py": backend}))
    assert said in refusal(sdist(sources.project("own")))


def test_an_archive_that_is_damaged_inside():
    data = bytearray(sdist({"pyproject.toml": "", "numbers": str(list(range(50_000)))}))
    data[30_000:30_100] = b"\xff" * 100
    assert "can't be unpacked" in refusal(data[:60_000])
