"""Our JobSets and accelerators beside xpk's, and the docs' lines for xpk and SkyPilot, with no network."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from fixtures.cloud import IMAGE, launch

from tpuenv._internal.model import accelerators
from tpuenv._internal.utils import process

pytestmark = [pytest.mark.integration, pytest.mark.heavy]

PAGE = (Path(__file__).parents[2] / "docs/schedulers.md").read_text()
# A dry run sees no cluster, and asks for Spot or reserved nodes only of one that provisions its own.
XPK = """
from xpk.commands import workload
from xpk.main import main
workload.is_autoprovisioning_enabled = lambda args, _: (bool(args.spot or args.reservation), 0)
main()
"""
XPK_TABLE = """
import json
from xpk.core.system_characteristics import AcceleratorType, UserFacingNameToSystemCharacteristics as table
tpus = {name: row for name, row in table.items() if row.accelerator_type == AcceleratorType.TPU}
rows = {name: [x.device_type, x.topology, x.vms_per_slice, x.chips_per_vm] for name, x in tpus.items()}
print(json.dumps(rows))
"""
SKY = """
import json, sys
from sky.client import sdk
from sky.client.cli import command

def launch(task, **_):
    (resources,) = task.resources
    resources.validate()
    print(json.dumps([resources.extract_docker_image(), resources.accelerators, task.run]))
    sys.exit()

sdk.launch = launch
command.cli()
"""
JOB = "spec.replicatedJobs.0.template.spec."
POD = JOB + "template.spec."
# Each field that may differ is here, and the docs give those that a user would notice.
DIFFERENT = (
    "metadata.labels.xpk.google.com/workload",
    "spec.ttlSecondsAfterFinished",
    "spec.failurePolicy.rules",
    "spec.replicatedJobs.0.name",
    JOB + "completionMode",  # JobSet's default is ours.
    JOB + "podFailurePolicy",
    JOB + "template.metadata",
    *(POD + name for name in ("schedulerName", "imagePullSecrets", "priorityClassName", "volumes.0.name")),
    POD + "shareProcessNamespace",
    *(f"{POD}containers.0.{name}" for name in ("name", "command", "env", "ports", "volumeMounts.0.name")),
    *(f"{POD}{name}.{number}" for name in ("volumes", "containers.0.volumeMounts") for number in (1, 2, 3)),
    POD + "containers.0.securityContext.readOnlyRootFilesystem",
    POD + "containers.0.resources.requests",  # Kubernetes' default is the limit.
)


def environment(tmp_path_factory, requirement):
    """Installs a tool, and gives a function that runs Python beside it with no network."""
    folder = tmp_path_factory.mktemp("tool")
    python = folder / "venv/bin/python"
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, requirement], check=True)
    assert process.without_network()

    def run(code, *words):
        env = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
        command = [*process.without_network(), python, "-c", code, *words]
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def xpk(tmp_path_factory):
    return environment(tmp_path_factory, "xpk==1.16.0")


def documented(program):
    (line,) = re.findall(rf"^{program} (.*)", PAGE, re.MULTILINE)
    return shlex.split(line.replace("$IMAGE", IMAGE))


def dry_run(xpk, folder, *flags):
    """xpk's manifest for the docs' line, in which later flags replace earlier ones."""
    output = f"--output-manifest-file={folder}/jobset.yaml"
    xpk(XPK, *documented("xpk"), *flags, "--dry-run", "--skip-validation", output)
    return yaml.safe_load((folder / "jobset.yaml").read_text())


def fields(value, path=""):
    if not isinstance(value, dict | list):
        return {} if value is None else {path[:-1]: str(value)}
    found = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        found |= fields(item, f"{path}{key}.")
    return found


def differences(ours, theirs):
    ours, theirs = fields(ours), fields(theirs)
    paths = {path for path in ours | theirs if ours.get(path) != theirs.get(path)}
    return {path.removeprefix(POD) for path in paths if not path.startswith(DIFFERENT)}


def our_jobset(accelerator, **options):
    as_xpk = {
        "privileged": True,
        "host_network": True,
        "restarts": 0,
        "grace": 30,
        "queue": "multislice-queue",
    }
    return launch(jobset=True, name="train", accelerator=accelerator, **as_xpk | options)[0].manifest


OWN_POOL = {"metadata.annotations.alpha.jobset.sigs.k8s.io/exclusive-topology"}
SPOT_TAINT = {"tolerations.1.key", "tolerations.1.operator"}
RESERVED = {f"nodeSelector.cloud.google.com/reservation-{part}" for part in ("name", "project")}
SHARED = "projects/other/reservations/r"


@pytest.mark.parametrize(
    ("accelerator", "flags", "options", "different"),
    [
        ("v4-8", [], {}, OWN_POOL),
        ("v4-32", [], {}, set()),
        ("v5litepod-8", [], {"chips_per_host": 4}, set()),
        ("v5litepod-256", ["--num-slices=4"], {"slices": 4}, set()),
        ("v5p-128", [], {}, set()),
        ("v5p-1024", ["--tpu-type=v5p-4x4x32"], {"topology": "4x4x32"}, set()),
        ("v6e-1", [], {}, OWN_POOL),
        ("v6e-8", [], {"chips_per_host": 4}, set()),
        ("v6e-8", ["--num-slices=2"], {"slices": 2}, set()),
        ("v6e-16", ["--spot"], {"spot": True}, SPOT_TAINT),
        ("v6e-16", ["--reservation=r"], {"reservation": "r"}, set()),
        ("v6e-16", [f"--reservation={SHARED}"], {"reservation": SHARED}, RESERVED),
        ("tpu7x-8", [], {}, OWN_POOL),
        ("tpu7x-32", [], {"placement_policy": "tpu7x-32-2x2x4-placement-policy"}, set()),
    ],
)
def test_a_jobset_differs_from_xpks_only_where_it_means_to(
    xpk, tmp_path, accelerator, flags, options, different
):
    theirs = dry_run(xpk, tmp_path, f"--tpu-type={accelerator}", *flags)
    assert differences(our_jobset(accelerator, **options), theirs) == different


def test_the_comparison_sees_one_host_of_8_where_xpk_has_two_of_4(xpk, tmp_path):
    found = differences(our_jobset("v6e-8"), dry_run(xpk, tmp_path, "--tpu-type=v6e-8"))
    assert {JOB + "completions", "containers.0.resources.limits.google.com/tpu"} <= found


def test_the_accelerators_agree_with_xpks_table(xpk):
    # xpk also has a tpu7, with no x, which tpuenv doesn't know.
    table = {name: row for name, row in json.loads(xpk(XPK_TABLE)).items() if not name.startswith("tpu7-")}
    other_shape = []
    for name, (accelerator, topology, hosts, each) in table.items():
        ours = accelerators.shaped(f"{name.partition('-')[0]}:{topology}")
        assert (ours.accelerator_type, ours.topology, ours.chips) == (accelerator, topology, hosts * each)
        assert each in accelerators.host_sizes(accelerator)
        assert ours.hosts == hosts or topology == "2x4"
        if name == accelerator and accelerators.find(name).topology != topology:
            other_shape.append(name)
    assert f"For {len(other_shape)} large types" in PAGE
    assert min(accelerators.chips(name) for name in other_shape) == 384
    only_ours = {name for name in accelerators.table() if name not in table and name[:2] not in ("v2", "v3")}
    assert only_ours == {"v5litepod-1", "v5litepod-4"}


def test_xpk_runs_the_digest_as_it_is(xpk, tmp_path):
    theirs = fields(dry_run(xpk, tmp_path))
    assert theirs[POD + "containers.0.image"] == IMAGE
    assert "(python /data/train.py)" in theirs[POD + "containers.0.command.2"]


def test_skypilot_takes_the_digest_for_a_tpu(tmp_path_factory):
    sky = environment(tmp_path_factory, "skypilot[gcp]==0.14.1")
    task = json.loads(sky(SKY, *documented("sky")).splitlines()[-1])
    assert task == [IMAGE, {"tpu-v6e-16": 1}, "/opt/tpuenv/bin/python train.py"]
