import pytest

from smoke.judging import pallas
from smoke.model.report import NotPassed

ON = "--xla_tpu_use_enhanced_launch_barrier=true"
OF_JAX, OF_TORCH_XLA = "/site/libtpu/libtpu.so", "/site/torch_xla/lib/libtpu.so"
RAN = {
    "flags_before": "",
    "flags": "",
    "loaded": [OF_TORCH_XLA],
    "is_virtual": False,
    "error": 0.01,
    "jax_library": OF_TORCH_XLA,
}


@pytest.mark.parametrize(
    ("torch_xla", "of_jax", "mode", "names"),
    [
        ("2.9.0", "0.0.21", "hardware", ["pallas:torch_xla"]),
        ("2.9.0", "0.0.23", "hardware", ["one-libtpu:torch_xla"]),
        ("2.9.0", "0.0.21", "simulated", []),
        ("2.2.0", "0.0.21", "hardware", []),
    ],
)
def test_the_name_says_what_is_claimed(image, torch_xla, of_jax, mode, names):
    image.install("six", {"six.py": ""})
    image.spec["packages"] |= {"jax": "1", "torch-xla": torch_xla}
    image.spec["runtimes"] = {"jax": {"version": of_jax}, "torch_xla": {"version": "0.0.21"}}
    found = image.run(f"--mode={mode}", "--only=import:six", "--only=pallas:*", "--only=one-libtpu:*")
    assert sorted(found.statuses) == ["import:six", *names]


@pytest.mark.parametrize(
    ("change", "has_two", "said"),
    [
        ({}, False, "gave the CPU's result"),
        ({"flags_before": ON, "flags": ON}, False, "gave the CPU's result"),
        ({"is_virtual": True, "error": 3.0, "loaded": []}, True, "not computed"),
        ({"refusal": "Use torch_xla[pallas]."}, True, "was refused"),
    ],
)
def test_what_passes(change, has_two, said):
    assert said in pallas.verdict(RAN | change, has_two)


@pytest.mark.parametrize(
    ("change", "has_two", "said"),
    [
        ({"flags": ON}, False, "launch barrier"),
        ({"loaded": [OF_JAX, OF_TORCH_XLA]}, True, "loaded two libtpus"),
        ({"refusal": "Use torch_xla[pallas]."}, False, "was refused"),
        ({"is_virtual": True, "jax_library": OF_JAX}, True, "would load its own"),
        ({"is_virtual": True, "jax_library": None}, True, "would load its own"),
        ({"error": 0.5}, False, "differs"),
        ({"error": float("nan")}, False, "differs"),
    ],
)
def test_what_fails(change, has_two, said):
    with pytest.raises(NotPassed, match=said):
        pallas.verdict(RAN | change, has_two)
