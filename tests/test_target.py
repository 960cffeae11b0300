import datetime
from pathlib import Path

import pytest
from fixtures.world import tpuenv, write_target
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.model import target
from tpuenv._internal.model.project import Project
from tpuenv.errors import InputError

CLEAN = 'python = "3.10"\naccelerator = "v5e-1"\nas-of = 2024-03-19\nrequirements = ["torch_xla[tpu]"]\n'


def load(text, name="t"):
    Path("images").mkdir(exist_ok=True)
    Path(f"images/{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Project().target(name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "# My target\n\n" + CLEAN.replace('"3.10"', "3.10"),
        CLEAN.replace("python", "Python").replace("as-of", "AS_OF").replace("v5e", "V5E"),
        CLEAN.replace("2024-03-19", '"2024-03-19"').replace('"torch_xla[tpu]"', '" Torch-XLA[TPU] ", ""'),
    ],
)
def test_files_as_people_type_them(folder, text):
    found = load(text)
    assert (found.python, found.accelerator, found.as_of) == (
        "3.10",
        "v5litepod-1",
        datetime.date(2024, 3, 19),
    )
    assert list(map(str, found.requirements)) == ["torch-xla[tpu]"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("My target\n" + CLEAN, "line 1"),
        (f"# café\n{CLEAN}".encode("latin-1"), "not UTF-8"),
        (CLEAN + "requirement = []", "Did you mean 'requirements'"),
        (CLEAN + 'Python = "3.11"', "twice"),
        (CLEAN + "format = 2\nnew = 1", "Upgrade tpuenv"),
        (CLEAN.replace("3.10", "2.7"), "python is '2.7'"),
        (CLEAN.replace("v5e-1", "a100"), "v4-8"),
        (CLEAN.replace('accelerator = "v5e-1"', ""), "names no accelerator"),
        (CLEAN.replace("torch_xla[tpu]", "--index-url x"), "not a requirement"),
        (CLEAN.replace('["torch_xla[tpu]"]', '"jax"'), "requirements"),
        (CLEAN + 'system-packages = ["git; rm"]', "not a Debian package"),
        (CLEAN + '[env]\nTPU_PROCESS_ADDRESSES = "local"', "topology"),
        (CLEAN + '[env]\n"A B" = "1"', "not a variable"),
        (CLEAN + '[env]\nextends = "colab"', "Move it above"),
        (CLEAN + 'checks = ["bert"]', "bert-flax"),
        (CLEAN + "[deadlines]\nimports = 5", "kind of deadline"),
        ('extends = "colb"', "Did you mean 'colab'"),
        ("a = " + "[" * 5000, "not valid TOML"),
        pytest.param("#" * (target.MAX_CHARACTERS + 1), "over the limit", id="huge"),
    ],
)
def test_bad_files_name_the_cause(folder, text, said):
    with pytest.raises(InputError) as caught:
        load(text)
    assert said in f"{caught.value.message} {caught.value.hint}"
    assert "t.toml" in caught.value.message


def test_a_child_overrides_and_adds(folder):
    write_target("a", "jax==0.6.2", "flax", more='system-packages = ["git"]\n[env]\nA = "1"\nB = "1"')
    write_target("b", "JAX>=0.7", "six", extends="a", more='system-packages = ["vim"]\n[env]\nB = 2')
    child = Project().target("B")
    assert list(map(str, child.requirements)) == ["flax", "jax>=0.7", "six"]
    assert (child.system_packages, child.env) == (("git", "vim"), {"A": "1", "B": "2"})


def test_a_circle_is_refused(folder):
    write_target("a", extends="b")
    write_target("b", extends="a")
    assert "a -> b -> a" in tpuenv("lock", "a", "--check", status=2).err


def test_a_target_may_extend_the_shipped_one_that_it_hides(folder, shipped):
    found = load('extends = "colab"', "colab")
    assert Project().lock_folder(found.parent) == shipped / "lockfiles/colab"
    assert Project().lock_folder(found) == folder / "lockfiles/colab"


def test_an_alias_finds_its_target(folder):
    assert Project().target("kaggle").name == "kaggle-2024-03"


@given(st.text(st.sampled_from("aB_-.[]=<>,;@ 1'\n()")))
def test_any_requirement_is_normalised_or_refused(line):
    try:
        once = target.parse_requirement(line)
    except InputError:
        return
    assert str(target.parse_requirement(str(once))) == str(once)
    assert once.name == once.name.lower()
