from types import SimpleNamespace

import pytest

from tpuenv._internal.index import wheels

HASHED = "ab/cd/" + "0" * 60
NAME = "six-1.0-py2.py3-none-any.whl"


@pytest.mark.parametrize(
    ("on_mirror", "on_pypi"), [(f"api/packages/{HASHED}", HASHED), ("+f/1", "py2.py3/s/six")]
)
def test_a_mirrors_file_gets_pypis_own_address_where_its_path_shows_it(on_mirror, on_pypi):
    file = SimpleNamespace(
        url=f"http://localhost/{on_mirror}/{NAME}?a=b", filename=NAME, package_type="wheel"
    )
    assert wheels._public_url("six", file) == f"https://files.pythonhosted.org/packages/{on_pypi}/{NAME}"
