"""No file goes in that one of the engine's builders leaves out."""

import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.context import project_files
from tpuenv._internal.model.target import Target

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

TREE = {
    "a.py",
    "a.log",
    "f1",
    "build/a.py",
    "src/a.py",
    "src/build/keep",
    "src/deep/build",
    "src/deep/er/a.py",
}
STEPS = ["*", "**", "*.py", "a.*", "src", "build", "deep", "e?", "[^a]*", "[!a]*", "de**", "f\\d", ".."]
PATTERNS = st.builds(
    lambda start, steps: start + "/".join(steps),
    st.sampled_from(["", "", "!", "!", "/", "./"]),
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=3),
)


def copied(context, buildkit):
    """Debian's client has both builders."""

    def docker(*words):
        env = os.environ | {"DOCKER_BUILDKIT": buildkit}
        return subprocess.check_output(["/usr/bin/docker", *words], env=env)

    image = docker("build", "--quiet", context).decode().strip()
    container = docker("create", image, "nothing").decode().strip()
    with tarfile.open(fileobj=io.BytesIO(docker("export", container))) as archive:
        names = {member.name for member in archive if member.isfile()}
    docker("rm", container)
    docker("rmi", image)
    return names & TREE


@settings(max_examples=40)
@given(st.lists(PATTERNS, min_size=2, max_size=5))
def test_the_engine_agrees_on_what_is_left_out(lines):
    with tempfile.TemporaryDirectory() as scratch:
        context = Path(scratch)
        for name in {*TREE, "kept"}:
            (context / name).parent.mkdir(parents=True, exist_ok=True)
            (context / name).write_text(name)
        (context / "Dockerfile").write_text("FROM scratch\nCOPY . /\n")
        # The engine can't export an image with no file in it.
        (context / ".dockerignore").write_text("\n".join([*lines, "!kept"]))
        target = Target("t", Path("images/t.toml"), "3.12", "v4-8", files={"/app": "."})
        ours = {pin.url.removeprefix("./") for pin in project_files.pins(target, context)} & TREE
        theirs = copied(context, "0") & copied(context, "1")
    # Another release of Docker may take back less than this one.
    assert ours <= theirs if any(line.startswith("!") for line in lines) else ours == theirs
