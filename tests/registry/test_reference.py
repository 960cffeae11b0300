import pytest
from fixtures.world import tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.oci.reference import Reference, parse
from tpuenv.errors import InputError

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("python", ("docker.io", "library/python")),
        ("me/tpu:colab", ("docker.io", "me/tpu", "colab")),
        (" GHCR.io/me/a/b_c:V1.2 \r\n", ("ghcr.io", "me/a/b_c", "V1.2")),
        (f"localhost/tpu:t@{DIGEST}", ("localhost", "tpu", "t", DIGEST)),
        ("[::1]:5000/tpu", ("[::1]:5000", "tpu")),
    ],
)
def test_references_read_as_docker_reads_them(text, expected):
    assert parse(text) == Reference(*expected)


@pytest.mark.parametrize(
    "text", ["", "https://ghcr.io/a", "ghcr.io/Me/a", "a.io/b/../c", "a.io/b:", "a.io/b@sha256:1", "a" * 600]
)
def test_what_is_no_reference(text):
    with pytest.raises(InputError):
        parse(text)


@given(st.text("ab1./:-_", max_size=16))
def test_a_reference_reads_back_the_same(text):
    try:
        found = parse(text)
    except InputError:
        return
    assert parse(str(found)) == found


@pytest.mark.parametrize("destination", ["localhost/a", "localhost/a:colab", f"localhost/a:b@{DIGEST}"])
def test_an_uncertified_push_cant_take_the_targets_name(folder, destination):
    assert "colab-dev" in tpuenv("build", "colab", "--push", destination, status=2).err
