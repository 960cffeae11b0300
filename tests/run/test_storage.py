"""What `run` lets a job write, and where that is kept. The integration tests write under real engines."""

import csv
import os
import shlex
import stat
import subprocess
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pytest
from fixtures.world import locked, tpuenv
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.engines.mounts import Mount
from tpuenv._internal.engines.podman import Podman
from tpuenv._internal.options.run import RunOptions
from tpuenv._internal.run import container, host, jobset, storage
from tpuenv._internal.run.job import Job
from tpuenv._internal.utils import ui

NEEDED = ("/tmp", "/var/tmp", "/dev/shm", "/work")
TARGETS = st.builds(
    str.__add__,
    st.sampled_from([*NEEDED, "/dev", "/var", "/usr", "/root", "/home", "/tpuenv", "/tpuenv/home", "/tmpx"]),
    st.sampled_from(["", "", "/data", "/.cache", "/a b/$(c)'"]),
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")


def jobs(source):
    mounts = st.lists(
        st.builds(Mount, st.just(source), TARGETS), max_size=3, unique_by=lambda one: one.target
    )
    return st.builds(
        Job, st.just("image"), st.just(["true"]), mounts=mounts, root=st.booleans(), detach=st.booleans()
    ).map(lambda job: replace(job, environment="t-1"))


def command(driver, job, here):
    return container.command(driver, job, here, container.describe(job, here, None))


def values(arguments, flag):
    return [argument.removeprefix(f"{flag}=") for argument in arguments if argument.startswith(f"{flag}=")]


def binds(arguments):
    """Gives the source of each folder that a line mounts, by its target."""
    rows = [row for row in csv.reader(values(arguments, "--mount")) if row[0] == "type=bind"]
    return {target.removeprefix("target="): source.removeprefix("source=") for _, source, target in rows}


def lies_in(path, folders):
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


def tree(folder):
    return {path.relative_to(folder): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@given(jobs("/usr"), st.sampled_from([Docker(), Docker(sudo=True), Podman()]))
def test_a_container_has_nothing_writable_that_ends_with_it(job, driver):
    here = host.here()
    storage.prepare(job, here)
    arguments = command(driver, job, here)
    mounted, env = binds(arguments), dict(text.split("=", 1) for text in values(arguments, "--env"))
    assert "--read-only" in arguments and ("--read-only-tmpfs=false" in arguments) is (
        driver.name == "podman"
    )
    assert all(":ro," in tmpfs for tmpfs in values(arguments, "--tmpfs"))
    assert all(volume.startswith("tpuenv-t-1-") and job.root for volume in values(arguments, "--volume"))
    assert all(lies_in(path, mounted) for path in (*NEEDED, env["HOME"], env["PYTHONUSERBASE"]))
    assert all(os.path.isdir(source) for source in mounted.values())
    assert not {here.home, "/tmp", "/dev/shm"} & set(mounted.values())
    assert all(mounted[mount.target] == mount.source for mount in job.mounts)
    targets = [*mounted, *(volume.partition(":")[2] for volume in values(arguments, "--volume"))]
    assert len(set(targets)) == len(targets)


@settings(max_examples=15)
@given(job=jobs("/usr"))
def test_a_worker_makes_the_folders_that_this_machine_does(tmp_path_factory, job):
    ours, theirs = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("a 'worker'")
    kept = f".local/share/tpuenv/jobs-{os.getuid()}"
    umask = os.umask(0o022)
    try:
        storage.prepare(job, replace(host.here(), kept=str(ours / kept)))
        script = storage.prepare_script(job, host.worker())
        subprocess.run(["sh", "-c", script], env=os.environ | {"HOME": str(theirs)}, check=True)
    finally:
        os.umask(umask)
    assert tree(theirs / ".local") == tree(ours / ".local")
    assert tree(ours)[Path(kept)] == 0o700


@given(jobs("claim"))
def test_a_pod_can_write_only_to_its_claims_and_to_scratch_folders(job):
    (replicated,) = jobset.manifest(job, "v4-8", RunOptions("t"))["spec"]["replicatedJobs"]
    pod = replicated["template"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    lost = {volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" not in volume}
    scratch = {mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] in lost}
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert scratch <= {"/dev/shm", "/tpuenv/tmp", "/root/.cache", "/tmp/tpu_logs"}
    assert not any(lies_in(path, [mount.target for mount in job.mounts]) for path in scratch)


def test_workers_that_share_a_home_dont_share_libtpus_lock():
    job, here = Job("image", []), host.here()
    first, second = (binds(command(Docker(), job, replace(here, name=x))) for x in "ab")
    assert first["/tpuenv/home"] == second["/tpuenv/home"] and first["/tmp"] != second["/tmp"]


@pytest.fixture(params=["here", "on a worker"])
def prepare(request, tmp_path, monkeypatch):
    """Gives a function that prepares for a job, and gives what was said."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TPUENV_HOME", str(tmp_path / ".local/share/tpuenv"))

    def prepared(job):
        if request.param == "here":
            with ui.directed_to(None) as warnings:
                storage.prepare(job, host.here())
            return "".join(warnings)
        script = storage.prepare_script(job, host.worker())
        return subprocess.run(["sh", "-c", script], check=True, capture_output=True, text=True).stderr

    return prepared


def source(job, target):
    return Path(binds(command(Docker(), job, host.here()))[target])


def test_packages_from_pip_are_named_to_later_jobs_of_their_lock(prepare):
    job = Job("image", [], environment="t-1")
    assert prepare(job) == ""
    installed = source(job, "/tpuenv/home") / ".local/pip/t-1"
    (installed / "lib/python3.12/site-packages/jax").mkdir(parents=True)
    assert f"delete {installed}" in prepare(job)
    assert prepare(replace(job, environment="t-2")) == ""


@needs_root
@pytest.mark.parametrize(("owner", "stays"), [(0, True), (1234, False)])
def test_libtpus_lock_file_goes_only_if_it_is_another_users(prepare, owner, stays):
    job = Job("image", [])
    prepare(job)
    lock = source(job, "/tmp") / "libtpu_lockfile"
    lock.touch()
    os.chown(lock, owner, owner)
    prepare(job)
    assert lock.exists() is stays


@needs_root
def test_under_sudo_the_folders_are_the_users_and_a_jobs_link_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("SUDO_UID", "1234")
    job = Job("image", [], mounts=[Mount("/usr", "/tmp/data/train")], root=True)
    storage.prepare(job, host.here())
    temporary = source(job, "/tmp")
    assert {(temporary / name).stat().st_uid for name in (".", "tpu_logs", "data", "data/train")} == {1234}
    (temporary / "link").symlink_to(tmp_path)
    storage.prepare(replace(job, mounts=[Mount("/usr", "/tmp/link/made")]), host.here())
    assert not (tmp_path / "made").exists()


def test_a_new_lock_starts_without_what_was_installed_for_the_old(mirror):
    def pip_folder():
        arguments = shlex.split(tpuenv("run", "t", "--dry-run").out)
        return next(text for text in values(arguments, "--env") if text.startswith("PYTHONUSERBASE="))

    locked("six")
    first = pip_folder()
    assert pip_folder() == first
    locked("six", as_of="2026-01-02")
    assert pip_folder() != first
