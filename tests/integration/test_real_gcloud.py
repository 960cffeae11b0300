"""`run --slice` through the real gcloud, which has no network but made-up APIs, and a stand-in for ssh."""

import shutil
import subprocess

import pytest
from fixtures.cloud import FROM_HERE, Cloud, launch

from tpuenv._internal.utils import process

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

SSH = """
import google_apis
if "--" not in words:
    sys.exit(print("OpenSSH_9.2p1", file=sys.stderr))
end = words.index("--")
sys.exit(gcloud.ssh(google_apis.worker_of(words[end - 1]), " ".join(words[end + 1 :])))
"""


@pytest.fixture
def cloud(tmp_path, programs, monkeypatch, shell):
    real, apart = shutil.which("gcloud"), process.without_network()
    assert real and apart, "This needs gcloud with its alpha component, and network namespaces."
    made = Cloud(tmp_path, programs, monkeypatch)
    programs.add("with-apis", f"{FROM_HERE}import google_apis\nsys.exit(google_apis.run([{real!r}, *words]))")
    programs.add("gcloud", f"os.execv({apart[0]!r}, [*{apart!r}, 'with-apis', *words])")
    programs.add("ssh", FROM_HERE + SSH)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "config"))
    (tmp_path / ".ssh").mkdir()
    shell("ssh-keygen", "-q", "-N", "", "-f", tmp_path / ".ssh/google_compute_engine")
    return made


def run(**options):
    return launch(slice="me@my-tpu", zone="r-a", cloud_project="p", **options)


@pytest.mark.parametrize(
    ("kind", "iap", "accelerator"),
    [
        ("tpu-vm", False, "v5litepod-16"),
        ("tpu-vm", True, "v5litepod-16"),
        ("instance", False, "v6e-4"),
        ("regional-group", True, "v6e-8"),
    ],
)
def test_a_job_is_found_started_once_and_followed(cloud, programs, capfd, kind, iap, accelerator):
    cloud.has(kind, (0, "docker run", "after", 1), (0, "logs", 2, 1))
    (cloud.homes[0] / "status").write_text("255")
    launched, warnings = run(command=["echo", "two  spaces", "%USER%"], tunnel_through_iap=iap)
    assert launched.status == 255 and f"this is a {accelerator}" in warnings[0]
    assert sorted(capfd.readouterr().out.split()) == sorted(["one", "two", "three"] * len(cloud.homes))
    for home in cloud.homes:
        assert (home / "verbs").read_text().split().count("run") == 1
        assert (home / "words").read_text().endswith("two  spaces\0%USER%\0")
    last = " ".join(programs.calls("ssh")[-1])
    assert "-o ServerAliveInterval=20" in last and " me@" in last and ("start-iap-tunnel" in last) is iap


def test_the_printed_line_for_a_group_reaches_each_instance(cloud):
    cloud.has("group")
    subprocess.run(run(slice_kind="group", dry_run=True)[0].prepare, check=True)
    assert ["pull" in (home / "verbs").read_text() for home in cloud.homes] == [True, True]
