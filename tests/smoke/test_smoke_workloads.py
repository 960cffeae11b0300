"""Every way for a workload to fail: wrong measurements, and images that cannot run it."""

import copy
import math

import pytest

from smoke.judging import workloads
from smoke.model.report import NotPassed
from smoke.tasks import corpus

TASK = corpus.make(4)
DEVICES = {"count": 4, "local_count": 4, "shard_rows": [2] * 4}


def bert(**changes):
    """The right token scores 2 where it is masked, and nothing stands out elsewhere."""
    logits = [
        [[2.0 * (hidden and word == token) for word in range(corpus.VOCABULARY)] for token, hidden in row]
        for row in map(zip, TASK["tokens"], TASK["masked"])
    ]
    loss = math.log(corpus.VOCABULARY - 1 + math.exp(2)) - 2
    return {**DEVICES, "logits": logits, "losses": [loss, 2.0, 1.0], **changes}


def gemma(shape=(64, 128), shards=([64, 32],) * 4, **changes):
    parameters = {"up.weight": {"shape": list(shape), "shards": list(shards)}}
    losses = {"losses": [4.0, 3.0, 2.0], "reference_losses": [4.0, 3.0, 2.0]}
    return {**DEVICES, **losses, "parameters": parameters, **changes}


def checkpoint(**changes):
    sharding = [[device, [[2 * device, 2 * device + 2]]] for device in range(4)]
    leaf = {"shape": [8], "dtype": "bfloat16", "sharding": sharding, "values": "ab"}
    return {**DEVICES, "saved": {"w": leaf}, "restored": {"w": {**copy.deepcopy(leaf), **changes}}}


def test_inputs_hide_exactly_the_masked_tokens():
    assert len({tuple(row) for row in TASK["tokens"]}) == 8
    for tokens, masked, inputs in zip(TASK["tokens"], TASK["masked"], TASK["inputs"], strict=True):
        assert [int(given != token) for given, token in zip(inputs, tokens, strict=True)] == masked
        assert inputs.count(corpus.MASK) == corpus.MASKED_PER_ROW


def test_right_measurements_pass():
    assert workloads.masked_lm(bert(), TASK, 1e-4)["relative_error"] < 1e-12
    assert workloads.round_trip(checkpoint()) == {"arrays": {"w": "bfloat16[8]"}}
    for found in gemma(), gemma(shards=[[16, 128]] * 4), gemma(shape=[6], shards=[[2]] * 4):
        assert workloads.fsdp(found, TASK, 1e-4)["sharded_parameters"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shard_rows": [8] * 4}, "input is not sharded"),
        ({"losses": [math.log(corpus.VOCABULARY), 1.0]}, "first loss differs from NumPy's"),
        ({"losses": [math.nan, 1.0]}, "first loss differs from NumPy's"),
        ({"losses": bert()["losses"][:1] * 3}, "does not fall"),
        ({"losses": bert()["losses"][:1]}, "does not fall"),
        ({"logits": bert()["logits"][:2]}, "logits have shape"),
    ],
)
def test_wrong_bert(changes, message):
    with pytest.raises(NotPassed, match=message):
        workloads.masked_lm(bert(**changes), TASK, 1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shard_rows": [8] * 4}, "input is not sharded"),
        ({"shards": [[64, 128]] * 4}, "up.weight of shape .* is not sharded over 4 devices"),
        ({"shards": [[64, 64]] * 4}, "is not sharded over 4 devices"),
        ({"shards": [[64, 32]]}, "is not sharded over 4 devices"),
        ({"parameters": {}}, "no parameters"),
        ({"losses": [4.1, 3.0, 2.0]}, "first loss differs from plain torch's"),
        ({"reference_losses": [math.nan] * 3}, "first loss differs"),
        ({"losses": [4.0, 4.0, 4.0]}, "does not fall"),
        ({"losses": [4.0, 3.5, 3.0]}, "loss after updates differs"),
    ],
)
def test_wrong_gemma(changes, message):
    with pytest.raises(NotPassed, match=message):
        workloads.fsdp(gemma(**changes), TASK, 1e-4)


@pytest.mark.parametrize(
    ("found", "message"),
    [
        (checkpoint(dtype="float32"), "w came back with dtype float32, not bfloat16"),
        (checkpoint(shape=[2]), "w came back with shape"),
        (checkpoint(sharding=[]), "w came back with different sharding"),
        (checkpoint(values="cd"), "w came back with different values"),
        ({**checkpoint(), "restored": {}}, "do not both have w"),
        ({**checkpoint(), "count": 8}, "No array of the saved state is sharded over 8"),
    ],
)
def test_wrong_checkpoint(found, message):
    with pytest.raises(NotPassed, match=message):
        workloads.round_trip(found)


def explain(failure, torch_xla="2.9.0", transformers="5.15.0"):
    packages = {"torch": "2.9.1", "torch-xla": torch_xla, "transformers": transformers}
    with pytest.raises(NotPassed) as caught, workloads.explained("gemma-fsdp", packages):
        raise failure
    return caught.value


def test_a_release_is_blamed_only_for_what_it_lacks():
    no_mesh, no_gemma = (NotPassed(f"cannot import {name}") for name in ("set_global_mesh", "GemmaConfig"))
    assert str(explain(no_gemma, transformers="4.37.2")) == (
        "transformers 4.37.2 has no GemmaConfig; Gemma needs transformers 4.38 or later."
    )
    assert str(explain(no_gemma, torch_xla="2.2.0")).startswith("cannot import GemmaConfig (torch ")
    assert str(explain(no_mesh, torch_xla="2.10.0+git1")).startswith("cannot import set_global_mesh (torch ")


def test_orbax_names_a_tensorstore_that_is_too_old():
    packages = {"jax": "0.4.23", "orbax-checkpoint": "0.4.4", "tensorstore": "0.1.45"}
    cause = "tensorstore 0.1.45 has no experimental_copy_range_to; .* need tensorstore 0.1.46 or later"
    with pytest.raises(NotPassed, match=cause), workloads.explained("orbax", packages):
        raise NotPassed("'tensorstore.KvStore' object has no attribute 'experimental_copy_range_to'")


def test_explaining_keeps_the_status_and_the_evidence():
    hung = explain(NotPassed("Still compiling.", "hung", stack="frames"))
    assert str(hung) == "Still compiling. (torch 2.9.1, torch_xla 2.9.0, transformers 5.15.0)"
    assert (hung.status, hung.evidence["stack"]) == ("hung", "frames")
    busy = NotPassed("The TPU is busy.", "skipped")
    assert explain(busy) is busy


def test_only_listed_workloads_run_and_a_slice_keeps_orbax_off_the_tpu(image, host):
    def levels(*flags):
        run = image.run("--only", "workload:*", "--only", "compile:*", *flags)
        return {name: check["level"] for name, check in run.checks.items()}

    host.add_v4()
    image.spec["checks"] = ["gemma-fsdp", "orbax"]
    gemma = {"workload:gemma-fsdp": "hardware", "compile:gemma-fsdp": "compiled"}
    assert levels() == {**gemma, "workload:orbax": "hardware"}
    assert levels("--accelerator", "v4-16") == {**gemma, "workload:orbax": "simulated"}


def run_listed(image, *listed):
    image.spec["checks"] = list(listed)
    image.spec["runtimes"] = {name: {"path": f"/{name}/libtpu.so"} for name in ("jax", "torch_xla")}
    run = image.run("--only", "workload:*", "--only", "compile:bert-flax", "--only", "compile:gemma-fsdp")
    assert (run.code, set(run.statuses.values())) == (1, {"failed"})
    return {name: check["message"] for name, check in run.checks.items()}


def test_absent_packages_fail_by_name(image):
    image.install_jax()
    no_bert = (
        "bert-flax needs flax, optax, transformers, which this image lacks; "
        "add them to the target's requirements."
    )
    assert run_listed(image, "bert-flax", "orbax") == {
        "workload:bert-flax": no_bert,
        "compile:bert-flax": no_bert,
        "workload:orbax": (
            "orbax needs orbax-checkpoint, which this image lacks; add it to the target's requirements."
        ),
    }


def test_releases_without_the_feature_fail_with_the_fix(image):
    image.install_jax()
    image.install_torch_xla(
        "debug = metrics = this\nXLAShardedTensor = None\n"
        "sys.modules['torch_xla.debug'] = sys.modules['torch_xla.debug.metrics'] = this"
    )
    image.install("flax", {"flax.py": ""})
    image.install("optax", {"optax.py": ""})
    image.install("transformers", {"transformers.py": "BertConfig = None"})
    image.spec["packages"].update({"torch-xla": "2.2.0", "transformers": "5.15.0"})
    no_flax = "transformers 5.15.0 has no FlaxBertForMaskedLM; Flax models need transformers<5."
    no_mesh = "torch_xla 2.2.0 has no set_global_mesh; FSDPv2 needs torch_xla 2.3 or later."
    assert run_listed(image, "bert-flax", "gemma-fsdp") == {
        "workload:bert-flax": no_flax,
        "compile:bert-flax": no_flax,
        "workload:gemma-fsdp": no_mesh,
        "compile:gemma-fsdp": no_mesh,
    }
