import base64
import shutil
from pathlib import Path

import pytest
import tomli
from fixtures import packages, sources
from fixtures.server import serve
from fixtures.world import SITE, image_files, locked, read_lock, tpuenv, write_target
from packaging.pylock import Pylock

from tpuenv._internal.lock import pylock
from tpuenv._internal.utils import places


@pytest.fixture(autouse=True)
def _parent(mirror):
    sources.publish_backend(mirror.root)
    locked("jax[tpu]==0.6.2", "jaxlib==0.6.2", "six<2", name="base", as_of="2025-07-01")


def new(*lines, flags=(), status=0):
    Path("r.txt").write_text("\n".join(lines))
    return tpuenv("new", "t", "--from", "base", "-r", "r.txt", *flags, "--json", status=status).json


def built(name="t"):
    tpuenv("build", name, "--output", "image")
    return image_files("image")


def test_a_dependency_that_doesnt_build_is_shown_with_the_end_of_its_output(mirror):
    code = "print(*range(30), sep='\\n', flush=True)\nraise ValueError('the cause')"
    packages.publish(mirror.root, sources.packed("broken", "1.0", sources.eager_project("broken", code)))
    packages.publish(mirror.root, packages.wheel("above", "1.0", ["broken"]))
    assert "ValueError: the cause" in new("above", status=1)["error"]["message"]


def test_the_parents_stack_and_layers_stay():
    assert new("flax", "jax")["stack_changes"] == [] and read_lock().versions["flax"] == "0.8.2"
    parent, child = (
        {x["digest"] for x in tpuenv("build", n, "--json").json["layers"]} for n in ("base", "t")
    )
    assert len(parent - child) == 1
    assert "already" in new("flax", status=2)["error"]["message"]


def test_a_matched_set_moves_together_and_takes_the_date_along():
    made = new("jax==0.7.2")
    assert {x["name"]: x["to"] for x in made["stack_changes"]} == {
        "jax": "0.7.2",
        "jaxlib": "0.7.2",
        "libtpu": "0.0.23",
    }
    assert "from 2025-07-01 to 2025-09-16" in made["notes"][0]


def test_the_parents_other_bounds_give_way(mirror):
    packages.publish(mirror.root, packages.wheel("modern", "1.0", ["six>=2"]))
    assert new("modern")["notes"] == ["base's six<2 gives way, since the project can't have it."]


def test_every_line_that_cant_work_is_refused_at_once_with_the_nearest(mirror):
    packages.publish(mirror.root, packages.wheel("scipy", "1.5.0", tag="cp39-cp39-linux_x86_64"))
    packages.publish(mirror.root, packages.wheel("scipy", "1.5.0", tag="cp310-cp310-win_amd64"))
    lines = ["flax", "scipy==1.5.0", "absent", "sympy==7", "requests @ git+https://x.test/r"]
    refusals = new(*lines, status=1)["refusals"]
    assert [(x["origin"], x["instead"]) for x in refusals] == [
        *(("r.txt:2", "scipy==1.12.0"), ("r.txt:3", ""), ("r.txt:4", "sympy==1.0"), ("r.txt:5", "requests")),
    ]
    assert "--python could be 3.9." in refusals[0]["reason"] and not Path("images/t.toml").exists()
    assert "--from-index requests" in new(*lines, flags=["--nearest"], status=1)["error"]["message"]
    versions = new(*lines, flags=["--nearest", "--from-index=requests"])["versions"]
    assert (versions["scipy"], versions["requests"]) == ("1.12.0", "1.0")


def test_a_contradiction_names_its_lines():
    said = new("torch_xla==2.8.1", "flax", "torch==2.9.1", status=1)["error"]["message"]
    assert "needs torch==2.8.*" in said and "r.txt:3" in said and "r.txt:2" not in said


def test_what_the_stack_cant_live_with_can_be_left_out():
    lines = ["torch_xla==2.8.1", "tensorflow-text"]
    assert "--without tensorflow" in new(*lines, status=1)["error"]["hint"]
    versions = new(*lines, flags=["--nearest", "--without=JAX", "--without=jaxlib"])["versions"]
    assert "tensorflow-text" in versions and not {"tensorflow", "jax"} & versions.keys()
    assert "--no-deps" in Path("lockfiles/t/requirements.txt").read_text()


def test_a_jax_whose_jaxlib_is_gone(mirror):
    packages.publish(mirror.root, packages.wheel("jax", "0.2.12"))
    assert new("jax~=0.2.12", status=1)["refusals"][0]["instead"] == "jax==0.4.23"


def test_a_release_that_rules_this_python_out_is_passed_over(mirror):
    packages.publish(mirror.root, packages.wheel("sympy", "2.0"), **{"requires-python": ">=2.7,<3.5"})
    assert new("sympy")["versions"]["sympy"] == "1.0"


def test_a_machines_list_becomes_a_target():
    Path("list").write_text(
        "Package Version\n------- ---\njax 0.6.2\nlibtpu 0.0.1\nscipy 1.12.0\ngoogle-colab 1.0.0"
    )
    made = tpuenv("new", "t", "--from", "base", "-r", "list", "--json").json
    assert (made["versions"]["scipy"], made["versions"]["libtpu"]) == ("1.12.0", "0.0.17")
    assert [x["text"] for x in made["refusals"]] == [
        "google-colab==1.0.0"
    ] and "scipy" not in read_lock().named


def test_git_is_pinned_to_a_commit_and_built_with_pinned_tools(tmp_path):
    repository = tmp_path / "repo"
    first = sources.commit(
        repository, {f"in/{k}": v for k, v in sources.project("tool", requires="flax", code="N = 1").items()}
    )
    sources.commit(repository, {"in/code.py": "N = 2"}, date="2025-08-01")
    assert "flax" in new(f"git+file://{repository}#subdirectory=in")["versions"]
    (pin,) = (wheel for wheel in read_lock().wheels if wheel.source)
    assert (pin.name, pin.source.commit) == ("tool", first)
    assert {tool.name: tool.version for tool in pin.source.tools} == {"backend": "1.0", "six": "2.0"}
    shutil.rmtree(places.cache())
    assert built()[f"{SITE}/tool.py"] == b"N = 1\nBUILT_WITH = '2.0'"
    tpuenv("export", "t")
    (exported,) = (
        x for x in Pylock.from_dict(tomli.loads(Path("pylock.toml").read_text())).packages if x.vcs
    )
    assert exported.vcs.commit_id == first
    tpuenv("lock", "t", "--as-of=2026-01-01")
    assert pin in read_lock().wheels
    tpuenv("lock", "t", "-P", "tool")
    assert pin not in read_lock().wheels


def test_a_package_with_only_an_sdist_is_built_and_a_rebuild_that_differs_is_reported(mirror):
    packages.publish(mirror.root, sources.sdist("ancient", code="# RANDOM"))
    packages.publish(mirror.root, packages.wheel("ancient", "1.0", tag="py2-none-any"))
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["ancient"]))
    new("user")
    assert f"{SITE}/ancient.py" in built()
    said = tpuenv("build", "t", "--rebuild", status=1).err
    assert "ancient 1.0 was built again from ancient-1.0.tar.gz, and differs" in said


def test_an_sdist_that_doesnt_build_is_named_and_can_be_dropped(mirror):
    packages.publish(mirror.root, sources.sdist("ancient"))
    (mirror.root / "simple/backend/index.json").unlink()
    assert "r.txt:2: ancient" in new("flax", "ancient", status=1)["error"]["message"]
    assert [x["text"] for x in new("flax", "ancient", flags=["--nearest"])["refusals"]] == ["ancient"]
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["ancient"]))
    assert (
        "ancient-1.0.tar.gz needs tools" in new("user", flags=["--overwrite"], status=1)["error"]["message"]
    )
    assert 'ancient = ""' in Path("images/t.toml").read_text()


def test_a_source_that_doesnt_build_is_refused(tmp_path):
    sources.commit(tmp_path / "repo", sources.project("tool") | {"about": ""})
    (refusal,) = new(f"tool @ git+file://{tmp_path}/repo", status=1)["refusals"]
    assert "doesn't build" in refusal["reason"] and "ValueError" in refusal["reason"]


@pytest.mark.parametrize(
    ("system", "said"),
    [
        ('build-backend = "absent"', "absent"),
        ('build-backend = "backend"\nbackend-path = ["../outside"]', "backend-path"),
        ('build-backend = "json"', "build_wheel"),
    ],
)
def test_a_build_backend_that_cant_be_used_is_named(system, said, tmp_path):
    settings = {"pyproject.toml": f'[build-system]\nrequires = ["backend"]\n{system}'}
    sources.commit(tmp_path / "repo", sources.project("tool") | settings)
    (refusal,) = new(f"tool @ git+file://{tmp_path}/repo", status=1)["refusals"]
    assert said in refusal["reason"]


def test_a_pylock_that_the_standard_refuses_is_not_written(monkeypatch):
    monkeypatch.setattr(pylock, "_package", lambda pin: {"name": pin.name})
    assert "makes no valid pylock.toml" in tpuenv("export", "base", "--output=pylock.toml", status=1).err
    assert not Path("pylock.toml").exists()


def test_private_sources_work_and_their_login_is_stored_nowhere(tmp_path, monkeypatch):
    root = tmp_path / "private"
    packages.publish(root, packages.wheel("inner", "2.0rc1"))
    for name in ("linked", "direct"):
        filename, data = packages.wheel(name, "1.0")
        (root / filename).write_bytes(data)
    (root / "links.html").write_text('<a href="linked-1.0-py3-none-any.whl">here</a>')
    sources.commit(root / "repo", sources.project("tool"))
    with serve(root) as server:
        server.login = "Basic " + base64.b64encode(b"ada:s3/cret").decode()
        url = server.url.replace("://", "://ada:s3%2Fcret@")
        for part in ("USER", "PASSWORD"):
            monkeypatch.setenv(f"TPUENV_127_0_0_1_{part}", "")
        lines = [f"--extra-index-url {url}/simple", f"-f {url}/links.html", "--pre", "inner", "linked"]
        Path("r.txt").write_text("\n".join([*lines, f"{url}/{filename}", f"git+{url}/repo/.git"]))
        ran = tpuenv("new", "t", "--from", "base", "-r", "r.txt")
        shutil.rmtree(places.cache())
        image = built()
        assert {
            f"{SITE}/{x}"
            for x in ("inner/__init__.py", "linked/__init__.py", "direct/__init__.py", "tool.py")
        } <= image.keys()
        stored = [path.read_bytes() for path in (Path("images/t.toml"), *Path("lockfiles/t").iterdir())]
        everything = [
            (ran.out + ran.err).encode(),
            *stored,
            *(x for x in image.values() if isinstance(x, bytes)),
        ]
        assert not any(b"s3%2Fcret" in data or b"s3/cret" in data for data in everything)
        shutil.rmtree(places.cache())
        monkeypatch.delenv("TPUENV_127_0_0_1_PASSWORD")
        assert "TPUENV_127_0_0_1_PASSWORD, which is not set" in tpuenv("build", "t", status=2).err


def test_a_written_credential_is_refused_in_a_target():
    write_target("t", "a @ https://me:s3cret@x.test/a-1-py3-none-any.whl", extends="base")
    said = tpuenv("lock", "t", status=2).err
    assert "holds a credential" in said and "s3cret" not in said


def test_a_forbidden_index_is_left_out_when_the_main_one_is_enough():
    Path("r.txt").write_text("--extra-index-url https://x.test/simple\nflax")
    assert tpuenv("new", "t", "--from", "base", "-r", "r.txt").err.count("x.test/simple is left out") == 1


def test_own_files_and_wheels_are_pinned():
    filename, data = packages.wheel("mine", "1.0")
    for path, content in {"src/a.py": b"1", "src/.env": b"KEY=1", "check.py": b"", filename: data}.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(content)
    locked(f"mine @ ./{filename}", extends="base", more='tests = ["check.py"]\n[files]\n"/app" = "src"')
    image = built()
    assert image["app/a.py"] == b"1" and "app/.env" not in image and f"{SITE}/mine/__init__.py" in image
    assert b"/share/tpuenv/tests/check.py" in image["opt/tpuenv/share/tpuenv/image.json"]
    Path("src/a.py").write_text("2")
    Path(filename).write_bytes(data + b" ")
    assert f"its own files changed; ./{filename} changed" in tpuenv("lock", "t", "--check", status=1).out
    Path("src/out").symlink_to("/etc/passwd")
    assert "not a file inside the project" in tpuenv("lock", "t", status=2).err
