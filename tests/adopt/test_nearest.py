"""`--nearest` never changes where a package comes from. The index's `inner` is a stranger's."""

import io
import re
import sys
import tempfile
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.server import serve
from fixtures.world import locked, read_lock, tpuenv
from hypothesis import example, given
from hypothesis import strategies as st

from tpuenv import api

PLACES = st.sampled_from(["wheels", "./a", "../a/b", "/a", "file:///a", "s3://a/b", "${UNSET}", "C:\\a"])
OPTIONS = st.sampled_from(["-f", "--find-links", "-i", "--extra-index-url", "--extra-index", "-r", "-c"])
ENDS = st.sampled_from(["", "/inner-1.0-py3-none-any.whl", "/inner-1.0.tar.gz"])
PATHS = st.builds("{}{}".format, st.sampled_from(["./a", "../a/b", "/a", "file:///a", "${UNSET}"]), ENDS)
PLACING = st.one_of(
    st.builds("{}{}{}".format, OPTIONS, st.sampled_from(" ="), PLACES),
    st.builds("{}{}".format, st.sampled_from(["", "-e ", "inner @ ", "inner[x]@"]), PATHS),
    st.builds("pip install {} six {} {}".format, st.sampled_from(["", "--user", "a=1"]), OPTIONS, PLACES),
    st.sampled_from(["git+https://x.test/inner", "hg+https://x.test/inner", "-r https://x.test/r.txt"]),
)
IGNORED = st.lists(
    st.sampled_from(["a=1", "b>=>2", "c=>1", "pip install --user e=1", "d==${UNSET}"]), unique=True
)


@example("-f ${UNSET}", [], False)
@given(st.one_of(st.none(), PLACING), IGNORED, st.booleans())
def test_unchecked_only_a_line_that_names_no_place_is_left_out(placing, ignored, copy):
    with tempfile.TemporaryDirectory() as name:
        Path(name, "r.txt").write_text("\n".join(["outer", placing or "", *ignored]))
        options = {"requirements": "r.txt", "nearest": True, "no_lock": True, "copy": copy, "project": name}
        if placing is None:
            assert [one.text for one in api.new("t", "jax-only", **options).changed] == ignored
            return
        if re.fullmatch(
            r"(pip install +six )?(-f|--find-links|-i|--extra-index-url)[ =]\$\{UNSET\}", placing
        ):
            # A variable may stand for an index's address, so only its missing value is at fault.
            with pytest.raises(api.InputError, match="UNSET, which is not set"):
                api.new("t", "jax-only", **options)
        else:
            with pytest.raises(api.Refused) as caught:
                api.new("t", "jax-only", **options)
            assert [one.origin[-7:] for one in caught.value.refusals] == ["r.txt:2"]
        assert not Path(name, "images").exists()


@pytest.fixture
def base(mirror):
    packages.publish(mirror.root, packages.wheel("inner", "9.0"))
    packages.publish(mirror.root, packages.wheel("outer", "1.0", ["inner"]))
    locked("six", name="base")


def new(*lines, flags=(), reading="-r", status=0):
    Path("r.txt").write_text("\n".join(lines))
    return tpuenv("new", "t", "--from=base", reading, "r.txt", "--nearest", *flags, status=status)


def test_a_local_package_is_never_the_indexs_unasked(base):
    for line in ("inner-1.0.zip", "https://x.test/inner-1.0-py3-none-any.whl", "inner @ ../inner"):
        assert f"r.txt:2: {line}" in new("outer", line, status=1).err and not Path("lockfiles/t").exists()
    new("outer", "inner @ ../inner", flags=["--from-index=inner"])
    assert read_lock().versions["inner"] == "9.0"


def test_one_that_nothing_needs_is_left_out_and_stays_out(base):
    new("sympy", "inner @ ../inner")
    Path("r.txt").write_text("outer\ninner @ ../inner")
    tpuenv("lock", "t")
    assert "outer" in read_lock().versions and "inner" not in read_lock().versions


def test_a_machines_own_package_is_not_the_indexs(base, monkeypatch):
    for line in ("inner @ git+ssh://x.test/inner", "inner @ file:///a/inner-9.0-py3-none-any.whl"):
        assert line in new("outer==1.0", line, reading="--freeze", status=1).err
    piped = io.BytesIO(b"outer==1.0\n-e git+https://x.test/a#egg=inner")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    assert "egg=inner" in tpuenv("new", "t", "--from=base", "--freeze", "-", status=1).err
    new("outer==1.0", "inner @ file:///croot/inner_17/work", "mine @ file:///a", reading="--freeze")
    assert read_lock().versions["inner"] == "9.0"


def test_loosening_a_line_doesnt_hand_its_package_back_to_the_parents_index(base, mirror, tmp_path):
    locked("inner", name="base")
    packages.publish(mirror.root, packages.wheel("strict", "1.0", ["inner<10"]))
    packages.publish(tmp_path / "private", packages.wheel("inner", "10.0"))
    with serve(tmp_path / "private") as server:
        said = new(f"--extra-index-url {server.url}/simple", "inner==10", "strict", status=1).err
    assert "r.txt:2: inner==10" in said and f"inner is taken only from {server.url}" in said


def test_a_folder_that_holds_no_package_is_not_left_out(base):
    Path("third/inner").mkdir(parents=True)
    assert "r.txt:2: -e ./third/inner" in new("outer", "-e ./third/inner", status=1).err


@pytest.mark.parametrize(
    "line",
    [
        "ENV PIP_EXTRA_INDEX_URL={}",
        "ARG UV_INDEX={}",
        "RUN export PIP_INDEX_URL={}",
        "RUN PIP_INDEX_URL={} pip install six",
        "RUN pip config set global.extra-index-url {}",
    ],
)
def test_an_index_that_a_dockerfile_sets_up_is_carried_over(folder, line):
    Path("Dockerfile").write_text(f"FROM a\n{line.format('https://x.test/simple')}\nRUN pip install outer")
    tpuenv("new", "t", "--from=colab", "-r", "Dockerfile", "--copy", "--no-lock")
    assert "https://x.test/simple" in Path("images/t.toml").read_text()
