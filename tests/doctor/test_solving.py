"""The fix keeps the framework where another package can move, and names no package by guess."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import companions, matched
from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.report import Report
from tpuenv._internal.doctor.solving import Solver

JAX = ["jax==0.4.30", "jaxlib==0.4.30"]
UNKNOWN = "Error: a message that no table knows"
OWN_CODE = '  File "/home/me/train.py", line 1, in <module>'
OLD_JAXLIB = "RuntimeError: jaxlib is version 0.4.30, but this version of jax requires version >= 0.6.2."
NEW_JAXLIB = "RuntimeError: jaxlib version 0.4.34 is newer than and incompatible with jax version 0.4.22."
TORCH_ABI = "ImportError: /x/site-packages/_XLAC.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c10"


def first(*lines):
    report = Report()
    report.read("\n".join(lines))
    return diagnose(report)[0]


def inside(*packages):
    return "\n".join(f'  File "/x/site-packages/{name}/core.py", line 1, in <module>' for name in packages)


def asked(fix):
    return {one.name: one.specifier for one in map(Requirement, shlex.split(fix.partition("install ")[2]))}


@pytest.mark.parametrize(
    ("version", "error"),
    [
        ("0.6.0", "AttributeError: module 'jax.random' has no attribute 'KeyArray'"),
        ("0.11.2", "ImportError: cannot import name 'shard_map' from 'jax' (x.py)"),
        ("0.11.2", "ModuleNotFoundError: No module named 'treescope'"),
        ("0.6.0", UNKNOWN),
    ],
)
def test_the_library_moves_to_jaxs_time_and_jax_is_held(version, error):
    wanted = asked(first(*JAX, f"flax=={version}", "chex==0.1.0", inside("flax"), error).fix)
    assert (wanted["flax"], wanted["jax"], wanted["jaxlib"]) == ("==0.8.5", "==0.4.30", "==0.4.30")
    assert "0.1.86" in wanted["chex"] and "0.1.0" not in wanted["chex"] and "0.1.90" not in wanted["chex"]


def test_of_two_libraries_the_one_of_another_time_moves():
    error = "AttributeError: module 'chex' has no attribute 'warn_deprecated_function'"
    wanted = asked(first(*JAX, "optax==0.2.2", "chex==0.1.0", inside("optax"), error).fix)
    assert wanted["chex"] == "==0.1.86" and "optax" not in wanted


def test_a_later_library_follows_the_one_that_it_needs():
    broken = "jax==0.4.22", "jaxlib==0.4.34", "opt-einsum==3.4.0", "chex==0.1.87", "optax==0.2.3"
    wanted = asked(first(*broken, inside("chex", "jax"), NEW_JAXLIB).fix)
    assert (wanted["chex"], wanted["optax"]) == ("==0.1.85", "==0.1.7")


def test_a_package_is_asked_for_once():
    fix = first("jax==0.4.22", "jaxlib==0.4.34", "scipy==1.14.1", "numpy==2.1.2", NEW_JAXLIB).fix
    assert fix.count("scipy") == fix.count("numpy") == 1


def test_keras_2_is_chosen_only_beside_tensorflow():
    def chosen(**others):
        return Solver({"jax": Version("0.4.19"), **others}, None, is_complete=True).choices("keras")[0]

    assert chosen().major == 3
    assert chosen(tensorflow=Version("2.14.0")).major == 2


def test_a_library_of_jaxs_own_time_isnt_blamed_for_an_unknown_error():
    assert first(*JAX, "flax==0.8.5", inside("flax"), UNKNOWN).kind == "unknown"


@pytest.mark.parametrize(
    ("module", "fix"),
    [
        ("myproj", "pip freeze"),
        ("imp", "uv venv --python 3.11 venv-3.11 && . venv-3.11/bin/activate"),
        ("vllm", "pip install vllm-tpu"),
        ("yaml", "pip install pyyaml jax==0.4.30 jaxlib==0.4.30"),
    ],
)
def test_no_package_is_guessed_from_a_modules_name(module, fix):
    assert first(*JAX, f"ModuleNotFoundError: No module named '{module}'").fix.partition("  # ")[0] == fix


@pytest.mark.parametrize(
    ("error", "setting"),
    [
        ("RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem", "vmem_limit_bytes"),
        ("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm", "smaller batch"),
        ("(EngineCore pid=8) Total hbm usage >= 101.25G:", "--gpu-memory-utilization"),
        (
            "Error: Allocation (size=9) would exceed memory (size=8) [shape = 'u8[9]', space=vmem]",
            "vmem_limit",
        ),
        ("Error: MLIR translation rule for primitive 'eig' not found for platform tpu", "pure_callback"),
        ("Error: INTERNAL: Mosaic failed to compile TPU kernel: unsupported shape cast", "8 and 128"),
        ("ValueError: Number of devices 4 must be >= the product of mesh_shape (1, 8)", "tensor-parallel"),
    ],
)
def test_a_fault_of_the_program_gets_its_setting_and_no_package(error, setting):
    found = first(*JAX, error)
    assert found.severity == "warning" and found.fix.startswith("# ") and setting in found.fix
    assert "tpuenv rehearse" in found.check


def test_tensorflow_is_the_one_that_suits_the_tpu():
    missing = "ModuleNotFoundError: No module named 'tensorflow'"
    assert "tensorflow-tpu" in first(missing).fix and "tensorflow-cpu" in first(*JAX, missing).fix
    refused = "Error: No OpKernel was registered to support Op 'ConfigureDistributedTPU'"
    assert first(refused).kind == "missing-libtpu"


def test_with_no_versions_it_says_what_to_collect():
    assert first("Segmentation fault").fix.startswith("(pip freeze")


def test_the_command_is_for_the_users_installer():
    assert first("$ uv pip freeze", "jax==0.4.20", "scipy==1.14.0").fix.startswith("uv pip install")


def awaits_a_release(jax, name):
    """Says whether this is the newest jax, and even the library's newest release was seen to fail with it."""
    seen = companions.measured().get(jax, {}).get(name)
    return jax == max(companions.measured()) and seen == f">{max(companions.table()[name])}"


def test_each_jax_since_0_4_has_a_flax_and_an_optax_that_allow_it():
    for jax in (version for version in matched.available("jax") if version >= Version("0.4.1")):
        for name in ("flax", "optax"):
            solver = Solver({"jax": jax}, None, is_complete=False)
            if awaits_a_release(jax, name):
                assert solver.choices(name) == []
                continue
            best = solver.choices(name)[0]
            assert jax in companions.needs(name, best).get(
                "jax", SpecifierSet()
            ) and not solver.is_far_in_time(name, best)


def test_a_measured_bound_counts_where_no_metadata_has_one():
    assert not companions.needs("jax", Version("0.4.19"))["ml-dtypes"].contains("0.1.0")
    assert companions.needs("jax", Version("0.4.19"))["ml-dtypes"].contains("0.6.0")
    found = first("jax==0.4.19", "jaxlib==0.4.19", "ml-dtypes==0.6.0", inside("jax", "ml_dtypes"), UNKNOWN)
    assert "seen to fail" in found.cause and asked(found.fix)["ml-dtypes"] == "==0.3.1"


def test_every_measured_jax_allows_some_release_of_each_library():
    assert len(companions.measured()) > 40
    for jax, row in companions.measured().items():
        solver = Solver({"jax": jax}, None, is_complete=False)
        released = [name for name in row if not awaits_a_release(jax, name)]
        assert all(solver.choices(name)[0] in row[name] for name in released)


def test_a_jax_that_is_ahead_of_flax_moves_back():
    error = "ImportError: cannot import name '_registry' from 'jax._src.tree_util' (x.py)"
    found = first("jax==0.12.2", "jaxlib==0.12.2", "flax==0.12.12", inside("flax"), error)
    assert asked(found.fix) == {"jax": "==0.12.1"}


def test_a_name_that_the_users_own_code_misses_moves_jax_and_its_libraries_follow():
    error = "ImportError: cannot import name 'shard_map' from 'jax' (x.py)"
    wanted = asked(first("jax==0.4.19", "jaxlib==0.4.19", "flax==0.7.4", inside("flax"), OWN_CODE, error).fix)
    assert wanted["jax"] == "==0.6.1" and "0.7.4" not in wanted["flax"]


@pytest.mark.parametrize(
    ("pins", "error", "moved"),
    [
        (
            "transformers==4.36.0 peft==0.15.0 accelerate==1.5.0 huggingface-hub==0.29.0",
            "ImportError: cannot import name 'EncoderDecoderCache' from 'transformers' (x.py)",
            "transformers==4.49.0",
        ),
        # This transformers was yanked, so the table lacks it.
        ("transformers==4.46.0 tokenizers==0.15.0", UNKNOWN, "tokenizers==0.2"),
        (
            "transformers==4.46.1",
            "ImportError: tokenizers>=0.20,<0.21 is required for a normal functioning of this module, "
            "but found tokenizers==0.15.0.",
            "tokenizers==0.20",
        ),
    ],
)
def test_beside_torch_the_library_of_another_time_moves(pins, error, moved):
    fix = first(*pins.split(), "torch==2.6.0", inside("tokenizers", "peft", "transformers"), error).fix
    assert fix.startswith(f"pip install {moved}") and "torch==2.6.0" in fix


@pytest.mark.parametrize(("libtpu", "release"), [("0.0.17", "2.8"), ("0.0.11.1", "2.7")])
def test_of_torch_and_torch_xla_the_one_that_has_its_libtpu_stays(libtpu, release):
    wanted = asked(first("torch==2.8.0", "torch-xla==2.7.0", f"libtpu=={libtpu}", TORCH_ABI).fix)
    assert all(str(wanted[name]).startswith(f"=={release}.") for name in ("torch", "torch_xla"))


def test_a_torch_without_cuda_stays_without():
    assert first("torch==2.8.0+cpu", "torch-xla==2.7.0", TORCH_ABI).fix.endswith("/whl/cpu")
    assert "/whl/cpu" not in first("torch==2.8.0", "torch-xla==2.7.0", TORCH_ABI).fix


def test_a_module_that_a_library_misses_comes_through_that_library():
    logged, raised = (
        "Error importing: No module named 'httpx'",
        "ModuleNotFoundError: No module named 'httpx'",
    )
    lines = logged, "Traceback (most recent call last):", inside("huggingface_hub"), raised
    assert first("huggingface-hub==1.0.1", *lines).fix == "pip install huggingface-hub==1.0.1"
    assert (
        "huggingface-hub==0.3"
        in first("huggingface-hub==1.0.1", "transformers==4.51.3", "torch==2.6.0", *lines).fix
    )


@pytest.mark.parametrize(
    ("pins", "package", "moved"),
    [
        ("ml-dtypes==0.4.0", "jax", "ml-dtypes==0.5.4"),
        ("orbax-checkpoint==0.11.32 etils==1.5.2", "orbax", "etils==1.13.0"),
    ],
)
def test_what_the_innermost_package_needs_is_suspected_too(pins, package, moved):
    assert moved in first("jax==0.9.0", *pins.split(), inside(package), UNKNOWN).fix


def test_the_old_orbax_goes_with_the_flax_that_brought_it():
    lines = *JAX, "flax==0.6.6", "orbax-checkpoint==0.5.20", inside("flax"), UNKNOWN
    assert first(*lines).fix.startswith("pip install flax==0.8.5")
    removal, install = first("orbax==0.1.7", *lines).fix.split(" && ")
    assert removal == "pip uninstall -y orbax orbax-checkpoint" and "orbax-checkpoint==0.5.20" in install


def test_a_missing_part_of_cuda_is_fetched_only_where_the_rest_is_there():
    lines = "torch==2.6.0", "torch-xla==2.6.1", "ImportError: libcufile.so.0: cannot open shared object file"
    assert first(*lines).fix.endswith("/whl/cpu")
    assert "/whl/cpu" not in first("nvidia-cublas-cu12==12.4.5.8", *lines).fix


def test_a_machine_that_has_no_libtpu_is_given_none():
    parted = "jax==0.6.2", "jaxlib==0.4.30", OLD_JAXLIB
    assert first("opt-einsum==3.3.0", *parted).fix == "pip install jax==0.6.2 jaxlib==0.6.2"
    assert first(*parted).fix == "pip install 'jax[tpu]==0.6.2'"


@pytest.mark.parametrize(
    ("lines", "fix"),
    [
        (
            ["vllm==0.11.1", "TypeError: TpuPlatform.get_attn_backend_cls() takes 3 positional arguments"],
            "pip uninstall -y vllm vllm-tpu && pip install vllm-tpu==0.11.1",
        ),
        (["vllm-tpu==0.12.0", "RuntimeError: Failed to infer device type"], "pip install vllm-tpu==0.12.0"),
        (
            ["torch-tpu==0.2.0", "libtpu==0.0.53.3", "torch==2.12.0"],
            "pip install torch-tpu==0.2.0 'libtpu!=0.0.50.1,!=0.0.53.*' torch==2.12.0",
        ),
        (
            ["$ uv pip freeze", "maxtext==0.2.0", "jax==0.6.2", "jaxlib==0.4.30", OLD_JAXLIB],
            "uv pip install 'maxtext[tpu]==0.2.0' --resolution=lowest --reinstall",
        ),
    ],
)
def test_a_stack_that_chooses_its_runtime_is_fixed_by_its_own_install(lines, fix):
    assert first(*lines).fix.partition("  # ")[0] == fix


def test_the_other_way_to_fix_it_also_suits_uv():
    error = "ImportError: cannot import name 'linear_util' from 'jax' (x.py)"
    found = first("$ uv pip freeze", *JAX, "flax==0.6.0", inside("flax"), error)
    assert found.fix.startswith("uv pip install flax") and "instead: `uv pip install" in found.check


def test_a_project_with_a_lock_is_told_to_keep_the_pins():
    broken = "jax==0.4.20", "scipy==1.14.0"
    assert "pyproject.toml" in first("$ poetry run python train.py", *broken).check
    assert "pyproject.toml" not in first(*broken).check


LIBRARIES = ("chex", "flax", "ml-dtypes", "numpy", "optax", "orbax-checkpoint", "scipy")


@given(
    st.sampled_from(list(companions.measured())),
    st.fixed_dictionaries({name: st.sampled_from(list(companions.table()[name])) for name in LIBRARIES}),
)
def test_whatever_is_installed_jax_stays_and_accepts_each_move(jax, libraries):
    solver = Solver({"jax": jax, **libraries}, None, is_complete=True)
    solver.fix(["flax", "jax"], ["optax"], {})
    assert solver.now["jax"] == jax
    assert not any(rule.broken(solver.moves) for rule in companions.bounds("jax", jax))
    for name, version in solver.moves.items():
        assert jax in companions.needs(name, version).get("jax", SpecifierSet())
