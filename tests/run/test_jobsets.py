import kubernetes_validate
import pytest
import yaml
from fixtures.cloud import launch
from fixtures.world import tpuenv
from hypothesis import given
from hypothesis import strategies as st
from kubeflow_trainer_api.models import JobsetV1alpha2JobSet

from tpuenv._internal.model import accelerators
from tpuenv._internal.options.run import RunOptions
from tpuenv._internal.run import jobset
from tpuenv._internal.run.job import Job
from tpuenv.errors import InputError


def job_of(manifest):
    """Checked against JobSet's generated models, and the Job inside against Kubernetes' strict schema."""
    assert JobsetV1alpha2JobSet.from_dict(manifest).to_dict() == manifest
    (replicated,) = manifest["spec"]["replicatedJobs"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "x"}, **replicated["template"]}
    kubernetes_validate.validate(job, "1.28", strict=True)
    return job["spec"]


@pytest.mark.parametrize(
    "row",
    [
        row
        for row in accelerators.table().values()
        if row.accelerator_type[1] != "2" and row.chips in (1, 4, 8, 16, 256)
    ],
)
def test_a_jobset_asks_for_each_host_of_the_slice(row):
    job = job_of(jobset.manifest(Job("image", ["true"], "name"), row.accelerator_type, RunOptions("t")))
    pod = job["template"]["spec"]
    assert job["completions"] == job["parallelism"] == row.hosts
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": str(row.chips // row.hosts)}
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"] == row.topology


def test_a_jobset_for_a_large_slice(published):
    flags = ["--accelerator=v5e-64", "--topology=8x8", "-v", "data:/data:ro", "--secret=hf", "-e", "N=1e3"]
    out = tpuenv("run", published, "--jobset", *flags, "--service-account=sa", "--", "echo", "$(N)").out
    job = job_of(yaml.safe_load(out))
    pod = job["template"]["spec"]
    assert job["completions"] == 16 and '"1e3"' in out
    assert pod["nodeSelector"]["cloud.google.com/gke-tpu-accelerator"] == "tpu-v5-lite-podslice"
    assert "@sha256:" in pod["containers"][0]["image"] and pod["containers"][0]["command"] == [
        "echo",
        "$$(N)",
    ]


def test_the_schemas_do_refuse():
    manifest = jobset.manifest(Job("image", ["true"], "name"), "v4-8", RunOptions("t"))
    manifest["spec"]["restarts"] = 1
    with pytest.raises(AssertionError):
        job_of(manifest)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]))))
def test_any_command_reads_back_from_the_yaml(command):
    manifest = jobset.manifest(Job("image", command, "name"), "v4-8", RunOptions("t"))
    assert yaml.safe_load(jobset.as_yaml(manifest)) == manifest


@pytest.mark.parametrize(
    ("accelerator", "topology", "said"),
    [
        ("v2-8", None, "No GKE"),
        ("v4-24", None, "needs a topology"),
        ("v4-32", "4x4x4", "64 chips"),
        ("v3-32", "2x2x4", "like"),
        ("v6e-10", "2x5", "No hosts"),
        ("v4-1", "1x1x1", "has 0"),
    ],
)
def test_a_shape_that_doesnt_exist(accelerator, topology, said):
    with pytest.raises(InputError, match=said):
        jobset.manifest(Job("image", ["true"]), accelerator, RunOptions("t", topology=topology))


def pod_of(manifest):
    return job_of(manifest)["template"]["spec"]


def asked(accelerator, **options):
    """The JobSet, and the warnings that came with it."""
    launched, warnings = launch(jobset=True, accelerator=accelerator, **options)
    return launched.manifest, " ".join(warnings)


@pytest.mark.parametrize(
    ("accelerator", "options", "label", "topology", "hosts", "chips"),
    [
        ("v6e-8", {}, "tpu-v6e-slice", "2x4", 1, 8),
        ("v6e-8", {"chips_per_host": 4}, "tpu-v6e-slice", "2x4", 2, 4),
        ("v6e-8", {"slices": 2}, "tpu-v6e-slice", "2x4", 2, 4),
        ("v5litepod-8", {"chips_per_host": 4, "topology": "4x2"}, "tpu-v5-lite-podslice", "2x4", 2, 4),
        ("v3-8", {}, "tpu-v3-device", "2x2", 1, 4),
        ("v3-32", {}, "tpu-v3-slice", "4x4", 4, 4),
        ("v5p-256", {"topology": "8x4x4"}, "tpu-v5p-slice", "4x4x8", 32, 4),
        ("v4-256", {"topology": "8x4x4"}, "tpu-v4-podslice", "8x4x4", 32, 4),
    ],
)
def test_the_nodes_of_a_slice(accelerator, options, label, topology, hosts, chips):
    job = job_of(asked(accelerator, **options)[0])
    pod = job["template"]["spec"]
    assert list(pod["nodeSelector"].values()) == [label, topology] and job["completions"] == hosts
    assert pod["containers"][0]["resources"]["limits"] == {"google.com/tpu": str(chips)}


def test_several_slices_of_spot_nodes_wait_in_a_queue(published):
    flags = ["--accelerator=tpu7x-32", "--slices=3", "--spot", "--queue=q", "--placement-policy=p"]
    flags += ["--node-selector=a.b/c=1", "--restarts=0", "--privileged", "--compile-cache=gs://b/c"]
    manifest = yaml.safe_load(tpuenv("run", published, "--jobset", *flags, "--", "true").out)
    pod = pod_of(manifest)
    assert manifest["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "q"}
    assert manifest["spec"]["replicatedJobs"][0]["replicas"] == 3
    assert manifest["spec"]["failurePolicy"] == {"maxRestarts": 0}
    assert pod["nodeSelector"] == {
        "cloud.google.com/gke-tpu-accelerator": "tpu7x",
        "cloud.google.com/gke-tpu-topology": "2x2x4",
        "cloud.google.com/gke-spot": "true",
        "cloud.google.com/placement-policy-name": "p",
        "a.b/c": "1",
    }
    assert [one["key"] for one in pod["tolerations"]] == ["google.com/tpu", "cloud.google.com/gke-spot"]
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert pod["containers"][0]["securityContext"] == {"readOnlyRootFilesystem": True, "privileged": True}
    assert {"name": "JAX_COMPILATION_CACHE_DIR", "value": "gs://b/c"} in pod["containers"][0]["env"]


def test_a_pod_has_no_privilege_and_no_host_network_that_it_doesnt_need():
    pod = pod_of(asked("v6e-16")[0])
    assert "hostNetwork" not in pod
    assert pod["containers"][0]["securityContext"] == {"readOnlyRootFilesystem": True}
    assert "hostNetwork" not in pod_of(asked("v6e-16", slices=2, host_network=False)[0])
    assert pod_of(asked("v6e-16", host_network=True)[0])["hostNetwork"]


@pytest.mark.parametrize(
    ("reservation", "labels"),
    [
        ("r", {"name": "r"}),
        ("projects/p/reservations/r", {"project": "p", "name": "r"}),
        ("r/reservationBlocks/b/reservationSubBlocks/s", {"name": "r", "blocks": "b", "subblocks": "s"}),
    ],
)
def test_each_part_of_a_reservation_is_a_label(reservation, labels):
    selector = pod_of(asked("v6e-16", reservation=reservation)[0])["nodeSelector"]
    prefix = "cloud.google.com/reservation-"
    assert {name.removeprefix(prefix): value for name, value in selector.items() if prefix in name} == labels


def test_a_claim_can_hold_the_compilation_cache():
    pod = pod_of(asked("v6e-16", compile_cache="shared")[0])
    assert pod["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "shared"}
    assert pod["containers"][0]["volumeMounts"][-1]["mountPath"] == "/cache/xla"
    assert pod["containers"][0]["env"][-1]["value"] == "/cache/xla/jax"


@pytest.mark.parametrize(
    ("accelerator", "options", "said"),
    [
        ("tpu7x-32", {}, "tpu7x-32-2x2x4-placement-policy"),
        ("v4-8", {"slices": 2}, "is one host"),
        ("v6e-16", {"topology": "1x16"}, "not a known topology"),
        ("v6e-16", {"slices": 2, "service_account": "sa"}, "Workload Identity"),
    ],
)
def test_what_a_cluster_may_not_give_is_a_warning(accelerator, options, said):
    assert said in asked(accelerator, **options)[1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"chips_per_host": 8}, "no hosts of 8"),
        ({"spot": True, "reservation": "r"}, "can't come from"),
        ({"reservation": "a/b"}, "not a reservation"),
        ({"reservation": ""}, "not a reservation"),
        ({"queue": "a: b"}, "--queue can't be"),
        ({"placement_policy": "p" * 64}, "--placement-policy can't be"),
        ({"node_selectors": ["a"]}, "not a node selector"),
        ({"node_selectors": ["a=b\n"]}, "value of a"),
        ({"node_selectors": ["cloud.google.com/gke-tpu-topology=2x8"]}, "already 4x4"),
    ],
)
def test_nodes_that_cant_be_asked_for(options, said):
    with pytest.raises(InputError, match=said):
        jobset.manifest(Job("image", ["true"]), "v6e-16", RunOptions("t", **options))


@pytest.mark.parametrize("options", [{"slices": 0}, {"slices": 1001}, {"slices": "2"}, {"restarts": -1}])
def test_a_count_has_limits(options):
    with pytest.raises(InputError, match="can't be"):
        asked("v6e-16", **options)
