import re
import subprocess
import sys
import tracemalloc

import pytest
from fixtures.certificates import Scripted, certified, check
from fixtures.world import locked, tpuenv

from tpuenv._internal.doctor.diagnosis import diagnose, of_certificate
from tpuenv._internal.doctor.report import Hit, Report, patterns, symptoms
from tpuenv._internal.model.project import Project


def findings(*lines):
    report = Report()
    report.read("\n".join(lines))
    return diagnose(report)


def inside(package):
    return f'  File "/usr/lib/python3.11/site-packages/{package}/core.py", line 1, in <module>'


@pytest.mark.parametrize(
    ("lines", "kind", "fix"),
    [
        (["jax==0.6.2 jaxlib==0.7.0"], "version-skew", "pip install 'jax[tpu]==0.6.2'"),
        (
            ["torch==2.9.1", "torch_xla==2.8.1", "torchvision==0.24.1"],
            "version-skew",
            "torch==2.8.0 'torch_xla[tpu]==2.8.1' torchvision==0.23.0",
        ),
        (["torch_xla==2.8.0", "libtpu==0.0.40"], "version-skew", "torch_xla[tpu]==2.8.0"),
        (["jax==0.4.20", "scipy==1.14.0"], "api-mismatch", "pip install 'scipy<1.13'"),
        (["jaxlib==0.4.20", "numpy==2.0.1"], "numpy-abi", "pip install 'numpy<2'"),
        (["Python 3.13.1", "pip install torch_xla==2.5.1"], "unsupported-python", "--python 3.11"),
        (
            ["Python 3.12.3", "ERROR: No matching distribution found for torch_xla==2.4.0"],
            "unsupported-python",
            "uv pip install torch==2.4.1 'torch_xla[tpu]==2.4.0'",
        ),
        (
            ["jax 0.4.28", "ERROR: No matching distribution found for libtpu-nightly==0.1.dev20240508"],
            "unavailable-package",
            "libtpu_releases.html",
        ),
        (
            ["torch_xla==2.8.1", inside("torch_xla"), "ModuleNotFoundError: No module named 'torch._dynamo'"],
            "version-skew",
            "torch_xla[tpu]",
        ),
        (
            [inside("cv2"), "ImportError: libGL.so.1: cannot open shared object file"],
            "missing-system-library",
            "install -y libgl1",
        ),
        (["Check failed: This machine does not have an IPv6 loopback"], "runtime-config", "--network=host"),
        (["ABORTED: The TPU is already in use by process with pid 77."], "tpu-in-use", "ps -fp 77"),
        (
            [
                "[TpuDevice(id=0)]",
                "Error: TPU initialization failed: open(/dev/vfio/1): Device or resource busy",
            ],
            "tpu-in-use",
            "lsof",
        ),
        (
            ["jax==0.6.2", "and libtpu>=0.0.17 has no wheels with a matching platform tag"],
            "unavailable-package",
            "tpuenv run",
        ),
        (
            ["No solution found when resolving:", "Because jax-tpu was not found in the package registry"],
            "unavailable-package",
            "index versions jax-tpu",
        ),
        (
            ["--accelerator-type=v6e-4 --version=tpu-vm-base"],
            "wrong-vm-runtime",
            "v6e-4 --version=v2-alpha-tpuv6e",
        ),
        (
            ["tcmalloc: large alloc 123456789012345678 bytes == (nil)", "jax 0.4.30"],
            "version-skew",
            "jax[tpu]==0.4.30",
        ),
    ],
)
def test_the_first_finding_has_the_kind_and_a_command_with_real_versions(lines, kind, fix):
    first, *_ = findings(*lines)
    assert (first.kind, first.severity) == (kind, "error") and fix in first.fix


@pytest.mark.parametrize(
    ("lines", "said", "fix"),
    [
        (
            ["jax 0.4.30", "module 'jax.random' has no attribute 'KeyArray'"],
            "removed in 0.4.24",
            "jax[tpu]==0.4.23",
        ),
        (
            ["jax 0.2.12", "module 'jax.random' has no attribute 'KeyArray'"],
            "added in jax 0.2.21",
            "jax[tpu]==0.2.21",
        ),
        (["cannot import name 'shard_map' from 'jax' (x.py)"], "added in jax 0.6.1", "jax[tpu]==0.6.1"),
        (["No module named 'flax.optim'"], "removed in flax 0.6.0", "flax<0.6.0"),
        (
            ["AttributeError: `np.float_` was removed in the NumPy 2.0 release."],
            "removed in numpy 2.0",
            "numpy<2.0",
        ),
        (["cannot import name 'simps' from 'scipy.integrate'"], "removed in scipy 1.14", "scipy<1.14"),
        (
            ["jax 0.4.23", "cannot import name 'stats' from 'jax.scipy'"],
            "an earlier import failed",
            "scipy<1.13",
        ),
        (["module 'torch_xla.runtime' has no attribute 'teleport'"], "No release of torch_xla", "pip show"),
    ],
)
def test_a_missing_name_is_dated(lines, said, fix):
    first, *_ = findings(*lines)
    assert first.kind == "api-mismatch" and said in first.cause and fix in first.fix


def test_the_target_fits_the_platform_and_has_the_name():
    assert findings("/kaggle/working", "jax==0.6.2 jaxlib==0.7.0")[0].target == "kaggle-latest"
    assert findings("v6e-8", "jax==0.6.2 jaxlib==0.7.0")[0].target == "tpu-vm-v6e"
    assert findings("module 'jax' has no attribute 'tree_map'")[0].target == "kaggle-2024-03"
    assert findings("module 'jax.numpy' has no attribute 'DeviceArray'")[0].target is None
    assert findings("torch_tpu/x.py", "Error: libtpu not found.")[0].target == "torch-tpu"


@pytest.mark.parametrize(
    ("sign", "kind"), [("", "wrong-vm-runtime"), ("v4-32", "multi-host"), ("docker run x", "no-tpu-access")]
)
def test_circumstances_rank_a_symptoms_causes(sign, kind):
    first, *others = findings(sign, "INTERNAL: Failed to get global TPU topology.")
    assert (
        first.kind == kind and len(others) == 3 and all(x.check and x.severity == "warning" for x in others)
    )


def test_a_frightening_line_is_harmless_until_something_fails():
    noise = [
        "W Could not load dynamic library 'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared object file",
        "Unable to initialize backend 'rocm': module 'jaxlib.xla_extension' has no attribute 'GpuAllocatorConfig'",
        "libtpu.so already in use by another process.",
    ]
    assert [found.severity for found in findings(*noise)] == ["warning", "note", "note"]
    first, *_ = findings(*noise, "No GPU/TPU found, falling back to CPU.")
    assert (first.kind, first.severity) == ("tpu-in-use", "error")


def test_what_a_program_only_warned_of_is_an_error_only_if_it_then_failed():
    line = "WARNING:root:PJRT_DEVICE is not set, ignoring..."
    assert [findings(line, *more)[0].severity for more in ([], ["Aborted"])] == ["warning", "error"]


@pytest.mark.parametrize("name", Project().files())
def test_no_shipped_target_gets_an_error(name):
    lock = Project().lock(Project().target(name))
    found = findings(*(f"{package}=={version}" for package, version in lock.versions.items()))
    assert "error" not in {one.severity for one in found}


@pytest.mark.parametrize("text", ["ValueError: the moon is wrong", "Dear diary"])
def test_it_says_when_it_doesnt_know(text):
    (found,) = findings(text)
    assert found.kind == "unknown" and "I don't know" in found.cause and "pip freeze" in found.fix


@pytest.mark.parametrize("name", [name for name, symptom in symptoms().items() if symptom.causes])
def test_each_cause_is_well_formed_and_its_command_parses(name):
    derived = {
        "skew",
        "libtpu-skew",
        "no-library-frames",
        "missing-name",
        "old-colab",
        "new-chip",
        "right-runtime",
        "out-of-place",
        "right-libtpu",
        "older-than-chip",
        "no-vm-runtime",
        "recent-torch-xla",
        "shows:torch-xla",
    }
    for cause in symptoms()[name].causes:
        assert {fact for fact in cause.given if not fact.startswith("has:")} <= {*symptoms(), *derived}
        assert all(
            fix.when in ("", *symptoms(), *derived) or fix.when.startswith("has:") for fix in cause.fixes
        )
    groups = {group: "x'; y" for pattern in patterns(name) for group in pattern.groupindex if group != "pid"}
    report = Report(hits={name: Hit("line", groups, ("flax",))}, machine={"accelerator": "v6e-8"})
    if name == "wrong-runtime":
        report.machine["runtime"] = "x"
    report.mentioned = {"torch-xla"} if name in ("launch-barrier", "kernel-version") else set()
    found = diagnose(report)
    assert {cause.kind for cause in symptoms()[name].causes} & {one.kind for one in found}
    for one in found:
        assert not re.search(r"\{\w+\}", one.cause + one.fix + one.check)
        subprocess.run(["sh", "-n", "-c", one.fix], check=True)


def test_a_long_log_is_read_to_its_end_in_bounded_memory(tmp_path):
    with (tmp_path / "log").open("w") as log:
        log.writelines(f"step {step} lr 0.{step} {'.' * 200}\n" for step in range(150_000))
        log.write("x" * 3_000_000 + "\nRan out of memory in memory space hbm.")
    tracemalloc.start()
    report = Report()
    report.read_file(str(tmp_path / "log"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert diagnose(report)[0].kind == "out-of-memory" and peak < 25e6


def test_standard_input_and_secrets():
    text = "ERROR: HTTP error 404 while getting https://me:s3cret@host.test/torch_xla.whl"
    done = subprocess.run(
        [sys.executable, "-m", "tpuenv", "doctor"], input=text, capture_output=True, text=True
    )
    assert done.returncode == 1 and "unavailable-package" in done.stdout and "s3cret" not in done.stdout


def test_a_failed_certificate_gets_the_same_diagnosis(mirror, engine):
    locked("six")
    message = "Failed while importing optax: AttributeError: module 'scipy.linalg' has no attribute 'tril'"
    engine.checks, engine.status = [check("failed", message=message)], 1
    certified = tpuenv("certify", "t", "--output=t.json", "--json", status=1).json["findings"]
    assert certified == tpuenv("doctor", "t.json", "--json", status=1).json["findings"]
    assert certified[0]["fix"] == "pip install 'scipy<1.13'"


def test_a_certificates_accelerator_may_have_any_name():
    assert diagnose(Report(machine={"accelerator": "v4-large"}))[0].kind == "unknown"


@pytest.mark.parametrize(("name", "kinds"), [("test:test_mine", []), ("train:flax", ["unknown"])])
def test_a_users_own_failing_test_gets_no_advice_about_the_machine(name, kinds):
    failed = certified(Scripted([check("failed", name=name, message="AssertionError: 1 != 2")], status=1))
    assert [finding.kind for finding in of_certificate(failed)] == kinds
