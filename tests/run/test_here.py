import csv
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from fixtures.certificates import check
from fixtures.machines import HOSTS, record
from fixtures.world import locked, tpuenv, write_target
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model import machine
from tpuenv._internal.run import container, host
from tpuenv._internal.run.job import Job

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))


@pytest.fixture
def on(tmp_path, monkeypatch):
    def place(name):
        tpu = machine.detect(record(tmp_path / "root", name))
        monkeypatch.setattr(machine, "detect", lambda: tpu)
        return tpu

    return place


def line(*arguments):
    return shlex.split(tpuenv("run", *arguments[:1], "--dry-run", *arguments[1:]).out)


@pytest.mark.parametrize("name", HOSTS)
def test_each_chip_gets_the_least_privilege_that_it_is_known_to_work_with(folder, on, name):
    tpu = on(name)
    ran = tpuenv("run", "tpu-vm-v4", "--dry-run", "--", "python", "train.py", "--json")
    arguments = shlex.split(ran.out)
    assert arguments[:2] == ["docker", "run"] and arguments[-4:] == [
        "tpuenv:tpu-vm-v4",
        "python",
        "train.py",
        "--json",
    ]
    assert {"--network=host", "--shm-size=16g", "--ulimit=memlock=-1:-1", "--init"} <= set(arguments)
    old = name[:2] in ("v2", "v3", "v4")
    assert ("--privileged" in arguments) is old
    assert [argument[9:] for argument in arguments if argument.startswith("--device=")] == (
        [] if old else list(tpu.nodes)
    )
    assert ("made for v4-8, and this is a" in ran.err) is (name[:2] != "v4")


def test_away_from_the_tpu_the_line_is_for_the_images_own(folder):
    assert "--device=/dev/vfio" in line("colab") and "--privileged" in line("colab", "--accelerator=V4-64")
    assert {"--network=none", "--env=JAX_PLATFORMS=cpu"} <= set(line("colab", "--cpu"))
    assert {"tpuenv:kaggle-2024-03-no-tpu", "--env=PJRT_DEVICE=CPU"} <= set(line("kaggle"))


def test_a_training_run_has_its_files_caches_and_credentials(folder, on, monkeypatch):
    on("v4-8")
    (folder / "data").mkdir()
    (folder / "key.json").touch()
    for name, value in {
        "HF_TOKEN": "hf_secret",
        "TPU_WORKER_ID": "0",
        "TPU_PROCESS_ADDRESSES": "local",
    }.items():
        monkeypatch.setenv(name, value)
    flags = ["-v", "data:/data:ro", "-v", "data", "-e", "A=b c", "--google-credentials=key.json", "--sudo"]
    arguments = line("tpu-vm-v4", *flags, "--detach", "--", "true")
    assert arguments[:5] == ["sudo", "--preserve-env=HF_TOKEN", "docker", "run", "--detach"]
    assert set(arguments) >= {
        f"--user={os.getuid()}:{os.getgid()}",
        f"--mount=type=bind,source={folder},target=/work",
        f"--mount=type=bind,source={folder}/data,target=/data,readonly",
        f"--mount=type=bind,source={folder}/data,target={folder}/data",
        f"--mount=type=bind,source={folder}/key.json,target=/run/secrets/google.json,readonly",
        f"--mount=type=bind,source={os.environ['HF_HOME']},target=/cache/huggingface",
        *("--env=GOOGLE_APPLICATION_CREDENTIALS=/run/secrets/google.json", "--env=HF_TOKEN"),
        *("--env=A=b c", "--env=TPU_WORKER_ID=0", "--env=JAX_COMPILATION_CACHE_DIR=/cache/xla/jax"),
    }
    assert not any("hf_secret" in argument or "ADDRESSES" in argument for argument in arguments)
    assert Path(os.environ["HF_HOME"]).is_dir()


@given(st.lists(TEXT, min_size=1))
def test_a_shell_reads_the_line_back_as_the_same_arguments(arguments):
    done = subprocess.run(["sh", "-c", host.shell(["printf", r"%s\0", *arguments])], capture_output=True)
    assert done.stdout.decode().split("\0")[:-1] == arguments


@given(TEXT)
def test_a_path_stays_one_field_of_its_mount(path):
    arguments = Docker().flags(
        container.describe(Job("image", [], mounts=[Mount(path, "/t")]), host.here(), None)
    )
    flag = [argument for argument in arguments if argument.startswith("--mount=")][-1]
    assert next(csv.reader([flag[8:]])) == ["type=bind", f"source={path}", "target=/t"]


def test_a_published_image_is_verified_then_pulled_and_run_by_digest(published, programs, on):
    programs.add("docker", "sys.exit({'image': 1, 'run': 7}.get(words[0], 0))")
    on("v6e-1")
    ran = tpuenv("run", published, "--json", "--", "false", status=7)
    pinned = published.replace(":t", f"@{ran.json['digest']}")
    *_, pull, run = programs.calls("docker")
    assert pull == ["pull", pinned] and run[-2:] == [pinned, "false"] and ran.json["status"] == 7
    assert "certified for v4-8, and this is a v6e-1" in ran.err and "unsigned" in ran.err
    tpuenv("run", published, "--require=hardware", "--", "true", status=1)
    assert [arguments for arguments in programs.calls("docker") if arguments[0] == "run"] == [run]


def test_a_target_that_failed_doesnt_run_and_an_uncertified_one_warns(mirror, engine, programs):
    programs.add("docker")
    locked("six")
    assert "has no certificate" in tpuenv("run", "t", "--", "true").err
    tpuenv("run", "t", "--require=simulated", "--", "true", status=1)
    engine.checks, engine.status = [check("failed")], 1
    tpuenv("certify", "t", status=1)
    tpuenv("run", "t", "--", "true", status=1)
    assert [call[0] for call in programs.calls("docker")].count("run") == 1


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("sys.exit('permission denied while trying to connect')", "--sudo"),
        ("sys.exit(1)", "No Docker engine"),
        ("sys.exit(125 * (words[0] == 'run'))", "couldn't start"),
    ],
)
def test_dockers_own_failures_are_not_the_commands(published, programs, body, said):
    programs.add("docker", body)
    assert said in tpuenv("run", published, "--engine=docker", "--", "true", status=3).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--mount", "absent:/data"], "no absent"),
        (["--mount", ".:data"], "not a mount"),
        (["--env", "A B=1"], "not a variable"),
        (["--name", "--rm"], "expected one argument"),
        (["--name=A"], "can't name"),
        (["--zone", "z"], "is for --slice"),
        (["--slice", "s"], "needs a published image"),
        (["--key", "k"], "needs a published image"),
        (["--detach"], "no command"),
        (["--accelerator", "a100"], "not a known accelerator"),
    ],
)
def test_bad_usage(folder, arguments, said):
    assert said in tpuenv("run", "colab", "--dry-run", *arguments, status=2).err


@pytest.mark.parametrize("flag", ["--detach", "--dry-run", "--sudo"])
def test_the_sandbox_refuses_what_only_a_container_engine_can_do(flag):
    said = tpuenv("run", "jax-only", "--engine=sandbox", flag, "--", "true", status=2).err
    assert f"can't do {flag}" in said


def test_a_changed_requirement_is_locked_first_and_never_run_old(mirror, programs):
    programs.add("docker")
    locked("six")
    write_target("t", "six", "sympy")
    for command in (("run", "t", "--locked"), ("run", "t", "--dry-run"), ("build", "t"), ("export", "t")):
        assert "Run `tpuenv lock t`" in tpuenv(*command, status=1).err
    assert "sympy: new -> 1.0" in tpuenv("run", "t", "--", "true").err
    assert "Locking" not in tpuenv("run", "t", "--locked", "--", "true").err
