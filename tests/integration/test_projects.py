"""Own targets, notebooks and bisection, with real packages and real kernels."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from fixtures import sources
from fixtures.world import read_lock, tpuenv
from nbclient import NotebookClient

from tpuenv._internal.conda.interpreter import interpreter
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import process

pytestmark = pytest.mark.integration

EXTENSION = {
    "setup.py": "from setuptools import *\n"
    'setup(name="fast", version="1", ext_modules=[Extension("fast", ["fast.c"])])',
    "fast.c": '#include <Python.h>\nstatic PyModuleDef m = {PyModuleDef_HEAD_INIT, "fast"};\n'
    "PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&m); }",
}


def execute(*cells, kernel="python3", **options):
    """Each cell's outputs."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, kernel_name=kernel, timeout=120, allow_errors=True, **options).execute()
    return [cell.outputs for cell in notebook.cells]


def text(outputs):
    return "".join(
        x.get("text") or x.get("data", {}).get("text/plain") or x.get("evalue", "") for x in outputs
    )


def test_an_sdist_builds_to_the_same_bytes_and_the_projects_test_certifies_it(small, tmp_path):
    (tmp_path / "r.txt").write_text("func_timeout")
    tpuenv("new", "sourced", "--from", "small", "-r", tmp_path / "r.txt")
    Path("test_mine.py").write_text("import func_timeout\ndef test_it(): assert func_timeout.__version__")
    with open("images/sourced.toml", "a") as target:
        target.write('tests = ["test_mine.py"]\n')
    tpuenv("lock", "sourced")
    assert "Building func_timeout" in tpuenv("build", "sourced", "--rebuild", "--no-load").err
    assert "test:test_mine" in tpuenv("install", "sourced", "--prefix", tmp_path / "env", "--certify").out


def test_a_c_extension_needs_the_targets_own_compiler(small, tmp_path):
    sources.commit(tmp_path / "repo", EXTENSION)
    (tmp_path / "r.txt").write_text(f"git+file://{tmp_path}/repo")
    new = ["new", "compiled", "--from", "small", "-r", tmp_path / "r.txt"]
    assert "build-essential" in tpuenv(*new, status=1).err
    tpuenv(*new, "--system-package=gcc", "--system-package=libc6-dev")
    assert "fast" in read_lock("compiled").versions
    tpuenv("build", "compiled", "--rebuild", "--no-load")
    assert "import:fast" in tpuenv("certify", "compiled", "--engine=sandbox").out


def test_the_kernel_and_the_magic(small, tmp_path):
    prefix = tmp_path / "my env"
    kernel = tpuenv("install", "small", "--prefix", prefix, "--json").json["kernel"]
    assert text(execute("import sys, six; print(sys.prefix)", kernel=kernel)[0]) == f"{prefix}\n"
    flag = tmp_path / "seen"
    waits = "%%tpuenv\nimport os, time\nprint('early', flush=True)\n"
    waits += f"while not os.path.exists({str(flag)!r}): time.sleep(0.05)"
    notebook = nbformat.v4.new_notebook()
    cells = [
        f"%run '{prefix}/share/tpuenv/magic.py'",
        "%%tpuenv\nimport sys\nkept = sys.prefix",
        "%%tpuenv\nfrom IPython.display import HTML\nprint(kept)\nHTML('<b>rich</b>')",
        "%%tpuenv\n1 / 0",
        waits,
        "sizes = [2, 3]\n'kept' in globals()",
        "%%tpuenv -i sizes -o total\ntotal = sum(sizes)",
        "total",
        "%%tpuenv\nos.abort()",
        "%%tpuenv\n'kept' in globals()",
    ]

    class Watching(NotebookClient):
        def output(self, outs, msg, *rest):
            if "early" in msg["content"].get("text", ""):
                flag.touch()  # the cell ends only if its output was shown while it ran
            return super().output(outs, msg, *rest)

    notebook.cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    Watching(notebook, kernel_name="python3", timeout=120, allow_errors=True).execute()
    loaded, _, state, failure, _, own, _, total, crash, fresh = (cell.outputs for cell in notebook.cells)
    assert not loaded and state[0].text == f"{prefix}\n" and state[1].data["text/html"] == "<b>rich</b>"
    assert "ZeroDivisionError" in failure[0].evalue and "kernel died" in text(crash)
    assert (text(own), text(total), text(fresh)) == ("False", "5", "False")


@pytest.mark.parametrize("platform", ["kaggle", pytest.param("colab", marks=pytest.mark.heavy)])
def test_a_shipped_notebook_runs(shipped, shell, tmp_path, platform):
    """With no network, so pip is given tpuenv's wheels, and the cache the target's."""
    wheels = tmp_path.parent / "notebook-wheels"
    if not wheels.exists():
        shell(
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "-q",
            "-w",
            wheels,
            shipped,
            env={"PIP_CONFIG_FILE": os.devnull},
        )
    name = tpuenv("install", "jax-only", "--prefix", tmp_path / "env", "--json").json["name"]
    notebook = nbformat.read(shipped / f"notebooks/{platform}.ipynb", 4)
    (settings,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    chosen = str(next(wheels.glob("tpuenv-*"))), name, str(tmp_path / "tpu")
    settings.source += f"\nSOURCE, TARGET, PREFIX = {chosen!r}"
    nbformat.write(notebook, tmp_path / "run.ipynb")
    env = {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "JAX_PLATFORMS": "cpu",
        "TPU_SKIP_MDS_QUERY": "1",
    }
    assert process.without_network()
    run = [*process.without_network(), Path(sys.executable).with_name("jupyter-execute"), "--inplace"]
    shell(*run, "--timeout=600", "run.ipynb", cwd=tmp_path, env=env)
    assert "step 4: loss 0.0003" in text(nbformat.read(tmp_path / "run.ipynb", 4).cells[7].outputs)


def test_uv_takes_the_exported_pylock(small, tmp_path):
    tpuenv("export", "small", "--output", tmp_path / "pylock.toml")
    python = interpreter(read_lock("small").conda, Store())
    uv = [sys.executable, "-m", "uv", "pip", "install", "--dry-run", "--offline", f"--python={python}"]
    done = process.run([*uv, "--target", tmp_path / "site", "-r", tmp_path / "pylock.toml"])
    assert f"Would install {len(read_lock('small').versions)} packages" in done.stderr.decode()


def test_bisecting_two_dates_names_markupsafe(folder):
    wanted = ["--python=3.10", "--with=jinja2==2.11.3", "--json"]
    found = tpuenv("bisect", "2022-02-15", "2022-02-19", *wanted, "--", "python", "-c", "import jinja2").json
    assert [(x["name"], x["to"]) for x in found["culprits"]] == [("markupsafe", "2.1.0")]


@pytest.mark.heavy
def test_bisecting_two_dates_names_scipy(folder):
    wanted = ["--python=3.10", "--with=jax==0.4.23", "--with=flax"]
    found = tpuenv(
        "bisect", "2024-03-19", "2024-05-15", *wanted, "--json", "--", "python", "-c", "import optax"
    ).json
    assert [(x["name"], x["to"][:4]) for x in found["culprits"]] == [("scipy", "1.13")] and found[
        "trials"
    ] < 10


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["easydel", "transformers"])
def test_an_example_certifies(shipped, monkeypatch, name):
    monkeypatch.chdir(shipped / "examples" / name)
    (target,) = Path("images").glob("*.toml")
    tpuenv("certify", target.stem)
