"""Whatever a job writes is there afterwards, or the write fails."""

import json
import os
import secrets
import signal
from pathlib import Path

import pytest
from fixtures.world import tpuenv
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tpuenv._internal.run.chosen import Chosen
from tpuenv._internal.utils import places

pytestmark = pytest.mark.integration

NEEDED = ["/tmp/ck", "~/ck", "~/.cache/torch", "/var/tmp", "/dev/shm", "/work"]
FOLDERS = st.builds(
    "{}/{}".format,
    st.sampled_from(
        [*NEEDED, "/content", "/kaggle/working", "/work/..", "/run/lock", "/opt/tpuenv/lib", "~/.."]
    ),
    st.lists(st.text("ab .$'é", min_size=1, max_size=3), max_size=3).map("/".join),
)
# It also tries each mount point and each folder of the root, and so finds what an engine adds by itself.
WRITE = """
import glob, json, multiprocessing, os, pathlib, sys
token, *folders = sys.argv[1:]
folders += glob.glob("/*") + [line.split()[1] for line in open("/proc/mounts")]
written = set()
for folder in folders:
    path = pathlib.Path(folder).expanduser() / token
    try:
        if not folder.startswith("/sys"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(token)
            written.add(folder)
    except OSError:
        pass
multiprocessing.Lock(), os.openpty()
pathlib.Path("written.json").write_text(json.dumps(sorted(written)))
os.kill(os.getpid(), 9)
"""
READ = """
import json, pathlib, sys
for folder in json.load(open("written.json")):
    assert (pathlib.Path(folder).expanduser() / sys.argv[1]).read_text() == sys.argv[1]
"""


@pytest.fixture
def work(small, tmp_path, monkeypatch, shell, engine_name):
    monkeypatch.setenv("TPUENV_CACHE", str(places.cache()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    (tmp_path / "work").mkdir()
    (tmp_path / "work").chmod(0o777)
    # Tests that run at once have one lock and one engine, and would share its volumes.
    environment = f"small-{secrets.token_hex(6)}"
    monkeypatch.setattr(Chosen, "environment", environment)
    yield tmp_path / "work"
    if engine_name != "sandbox":
        for volume in shell(engine_name, "volume", "ls", "--quiet", f"--filter=name={environment}").split():
            shell(engine_name, "volume", "rm", volume)


@pytest.mark.parametrize(
    ("engine_name", "user"),
    [("docker", "--root"), ("docker", "sudo"), ("podman", "--root"), ("podman", "own"), ("sandbox", "own")],
)
def test_the_next_job_finds_all_that_a_killed_job_wrote(work, monkeypatch, engine_name, user):
    if user == "sudo":
        monkeypatch.setenv("SUDO_UID", "1234")
    flags = [f"--engine={engine_name}", f"--mount={work}:/work", *(["--root"] if user == "--root" else [])]

    # An example takes two jobs, so there is only one, with many folders.
    @settings(max_examples=1, phases=[Phase.generate])
    @given(st.lists(FOLDERS, min_size=40, max_size=60).filter(lambda folders: len(set(folders)) > 20))
    def check(folders):
        token = secrets.token_hex(8)
        write = ["python", "-c", WRITE, token, *NEEDED, *folders]
        tpuenv("run", "small", *flags, "--", *write, status=128 + signal.SIGKILL)
        assert set(json.loads((work / "written.json").read_text())) >= set(NEEDED)
        tpuenv("run", "small", *flags, "--", "python", "-c", READ, token)
        assert len(list(Path(os.environ["TPUENV_HOME"]).glob(f"jobs-*/on-*/tmp/ck/{token}"))) == 1

    check()


@pytest.mark.parametrize("engine_name", ["docker"])
def test_what_apt_and_pip_install_stays_with_the_lock(work, shell, engine_name):
    (work / "deb/DEBIAN").mkdir(parents=True)
    (work / "deb/DEBIAN/control").write_text("Package: mine\nVersion: 1\nArchitecture: all\n")
    (work / "deb/usr/sbin").mkdir(parents=True)
    (work / "deb/usr/sbin/mine").symlink_to("/bin/true")
    shell("python", "-m", "pip", "download", "-q", "six==1.16.0", "-d", work)
    run = ["run", "small", f"--engine={engine_name}", f"--mount={work}:/work", "--root", "--", "sh", "-ec"]
    install = "dpkg-deb -b deb; apt-get install -y ./deb.deb; pip install --no-index -f . six==1.16.0"
    assert f"tpuenv-{Chosen.environment}-usr" in tpuenv(*run, install).err
    said = tpuenv(*run, "mine; pip freeze | grep six==1.16.0").err
    assert "no certificate covers" in said
