"""What was asked for comes first: its current release, then its Python, then the parent's pins."""

from pathlib import Path

import pytest
from fixtures import packages
from fixtures.packages import HOST_PYTHON, PYTHON
from fixtures.world import locked, read_lock, tpuenv

OTHER = "3.12" if PYTHON != "3.12" else "3.11"


@pytest.fixture(autouse=True)
def _parent(mirror):
    packages.publish_conda(mirror.root, "python", f"{OTHER}.1", "h0_0_cpython", {"bin/python": HOST_PYTHON})
    locked("jax[tpu]==0.6.2", "jaxlib==0.6.2", name="base", as_of="2025-07-01")


@pytest.fixture
def publish(mirror):
    def add(name, version, requires=(), date="2024-01-01", tag="py3-none-any"):
        packages.publish(mirror.root, packages.wheel(name, version, requires, tag=tag), date)

    return add


def new(*lines, flags=(), status=0):
    Path("r.txt").write_text("\n".join(lines))
    return tpuenv(
        "new", "t", "--from", "base", "-r", "r.txt", "--overwrite", *flags, "--json", status=status
    ).json


@pytest.mark.parametrize("flags", [[], ["--copy"]])
def test_the_current_release_moves_the_parents_stack(publish, flags):
    publish("server", "0.1", ["jax"])
    publish("server", "0.9", ["jax==0.7.2"], "2025-12-01")
    made = new("server", flags=flags)
    assert (made["asked"], made["versions"]["jaxlib"]) == ({"server": "0.9"}, "0.7.2")
    tpuenv("lock", "t", "--upgrade")
    assert read_lock().versions["server"] == "0.9"


def test_of_two_that_clash_the_one_that_is_depended_on_gives_way(publish):
    publish("trainer", "1.0")
    publish("trainer", "2.0", ["six<2"])
    made = new("six", "trainer")
    assert made["asked"] == {"six": "1.0", "trainer": "2.0"}
    assert any("six 2.0, its current release, can't be had" in note for note in made["notes"])


def test_one_packages_newest_release_doesnt_push_another_back_by_years(publish):
    publish("data", "1.0")
    publish("data", "4.0", ["six<2"])
    publish("data", "5.0", ["absent"])
    publish("store", "1.0", ["six<2"])
    publish("store", "2.0", ["six>=2"])
    assert new("data", "store")["asked"] == {"data": "4.0", "store": "1.0"}


def test_the_python_is_one_that_the_current_release_works_on(publish):
    tag = f"cp{OTHER.replace('.', '')}"
    publish("checker", "1.0", tag=f"{tag}-{tag}-linux_x86_64")
    publish("trainer", "1.0", ["checker"])
    assert new("trainer")["python"] == read_lock().python == OTHER
    said = new("trainer", flags=["--python", PYTHON, "--nearest"], status=1)["error"]["message"]
    assert "checker" in said and len(said.splitlines()) < 20
    publish("trainer", "0.1")
    assert new("trainer")["asked"] == {"trainer": "1.0"}
    assert new("checker")["python"] == OTHER


def test_nothing_succeeds_by_dropping_all_that_was_asked_for():
    assert "nothing that was asked for" in new("absent", flags=["--nearest"], status=1)["error"]["hint"]
    lines = ["torch_xla==2.8.1", "tensorflow"]
    assert "--without tensorflow" in new(*lines, flags=["--nearest"], status=1)["error"]["hint"]


def test_a_long_list_of_refusals_fits_a_screen():
    made = new(*(f"absent-{number}" for number in range(60)), status=1)
    assert len(made["refusals"]) == 60 and len(made["error"]["message"].splitlines()) < 20


def test_a_torch_that_nobody_named_is_one_with_no_cuda(publish):
    publish("backend", "1.0", ["torch>=2.8"], "2026-01-01")
    versions = new("backend")["versions"]
    assert versions["torch"] == "2.9.1" and "nvidia-cublas-cu12" not in versions
    assert new("backend", "torch")["versions"]["torch"] == "2.16.0"
