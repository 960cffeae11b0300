"""Whom a job runs as, where the ids are too large for the engine or the engine is rootless."""

import os
import shlex

import pytest
from fixtures.cloud import IMAGE, Cloud, launch
from fixtures.images import tiny
from fixtures.machines import record
from fixtures.world import tpuenv

from tpuenv._internal.engines.base import Container
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.model import machine
from tpuenv.errors import OutsideError

LARGE = 3721906406
ROOTLESS = "if words[0] == 'info': print('[name=seccomp name=rootless]')"


@pytest.fixture
def be(folder, monkeypatch):
    def user(uid, gid, groups=()):
        for name, value in {"getuid": uid, "geteuid": uid, "getgid": gid, "getgroups": list(groups)}.items():
            monkeypatch.setattr(os, name, lambda value=value: value)
        monkeypatch.setattr(os, "chown", lambda *_: None)

    return user


def line(*flags, command=("true",)):
    """Gives the flags about the user, and the words after the image."""
    words = shlex.split(tpuenv("run", "tpu-vm-v4", "--dry-run", *flags, "--", *command).out)
    at = max(number for number, word in enumerate(words) if word.startswith("tpuenv:"))
    return [word for word in words[:at] if word.startswith(("--user", "--group"))], words[at + 1 :]


def setpriv(uid, gid, groups="--clear-groups"):
    return ["/usr/bin/setpriv", f"--reuid={uid}", f"--regid={gid}", groups, "--"]


@pytest.mark.parametrize(
    ("ids", "flags", "wrapper"),
    [
        ((2**31 - 1, 1000, [27]), [f"--user={2**31 - 1}:1000", "--group-add=27"], []),
        ((2**31, 1000), ["--user=0:0"], setpriv(2**31, 1000)),
        ((1000, LARGE), ["--user=0:0"], setpriv(1000, LARGE)),
        ((1000, 1000, [27, LARGE]), ["--user=0:0"], setpriv(1000, 1000, f"--groups=27,{LARGE}")),
    ],
)
def test_an_id_that_docker_refuses_is_taken_inside_the_container(be, ids, flags, wrapper):
    be(*ids)
    assert line() == (flags, [*wrapper, "true"])
    assert line(command=()) == (flags, [*wrapper, "python"] if wrapper else [])
    assert line("--root") == ([], ["true"])


def test_under_rootless_docker_root_is_the_user(be, programs):
    be(LARGE, LARGE, [27])
    programs.add("docker", ROOTLESS)
    assert line() == (["--user=0:0"], ["true"])
    assert "memlock" not in tpuenv("run", "tpu-vm-v4", "--dry-run").out
    assert "/usr/bin/setpriv" in line("--sudo")[1]


def test_rootless_docker_is_refused_on_a_host_of_a_slice(folder, programs, monkeypatch):
    tpu = machine.detect(record(folder / "root", "v4-32"))
    monkeypatch.setattr(machine, "detect", lambda: tpu)
    monkeypatch.setenv("TPU_ACCELERATOR_TYPE", "v4-32")
    programs.add("docker", ROOTLESS)
    assert "Docker is rootless" in tpuenv("run", "tpu-vm-v4", "--dry-run", status=3).err
    assert line("--env=TPU_HOST_BOUNDS=1,1,1") == (["--user=0:0"], ["true"])


@pytest.mark.parametrize(("uid", "flags"), [(1000, ["--user=1000:1000", "--userns=keep-id"]), (LARGE, [])])
def test_rootless_podman_keeps_an_id_that_it_can(be, uid, flags):
    be(uid, uid)
    assert line("--engine=podman") == ([*flags, "--group-add=keep-groups"], ["true"])


@pytest.mark.parametrize(("engine", "wrapper"), [("", setpriv(LARGE, LARGE)), (ROOTLESS, [])])
def test_a_rehearsal_runs_as_the_user_too(be, programs, folder, engine, wrapper):
    image = tiny()
    be(LARGE, LARGE)
    programs.add("docker", engine)
    Docker().run(image, Container(["true"], mounts=[Mount(str(folder), "/work")]))
    (words,) = (call for call in programs.calls("docker") if call[0] == "run")
    assert words[words.index("--user=0:0") + 2 :] == [*wrapper, "true"]


@pytest.mark.parametrize(
    ("uid", "flag", "wrapper"), [(7, "--user=7:7", []), (LARGE, "--user=0:0", setpriv(LARGE, LARGE))]
)
def test_each_worker_decides_by_its_own_ids(tmp_path, programs, monkeypatch, uid, flag, wrapper):
    (cloud := Cloud(tmp_path, programs, monkeypatch)).has("instance")
    programs.add("id", f"print({uid})")
    launch(slice="my-tpu", zone="r-a")
    words = (cloud.homes[0] / "words").read_text().split("\0")[:-1]
    assert flag in words and words[words.index(IMAGE) + 1 :] == [*wrapper, "true"]


def test_a_worker_with_rootless_docker_starts_nothing(tmp_path, programs, monkeypatch):
    Cloud(tmp_path, programs, monkeypatch).has("tpu-vm")
    programs.add("docker", ROOTLESS)
    with pytest.raises(OutsideError, match="rootless") as caught:
        launch(slice="my-tpu", zone="r-a")
    assert "--sudo" in caught.value.hint and {call[0] for call in programs.calls("docker")} == {"ps", "info"}
