"""Every check, made to fail through the real command by a stand-in module."""

import pytest

BUSY = "RuntimeError('ABORTED: The TPU is already in use by process with pid 176028.')"
# As a sitecustomize, this shortens the suite's waits for a busy TPU.
NO_PAUSES = "import time\nsleep = time.sleep\ntime.sleep = lambda seconds: sleep(min(seconds, 0.01))"


def test_ways_for_an_import_to_go_wrong(image):
    image.install("raises", {"raises.py": "raise AttributeError('no tril')"})
    image.install("aborts", {"aborts.py": "import os\nprint('last words')\nos.abort()"})
    image.install("quits", {"quits.py": "import os\nos._exit(0)"})
    image.install("late", {"late.py": "import atexit, os\natexit.register(os.abort)"})
    image.install("space-part", {"space/part/__init__.py": "1 / 0"})
    image.install("data-only", {"data_only/table.csv": ""})
    image.spec["named"].append("absent")
    run = image.run("--only", "import:*")
    assert run.statuses == {
        "import:raises": "failed",
        "import:aborts": "crashed",
        "import:quits": "crashed",
        "import:late": "crashed",
        "import:space-part": "failed",
        "import:data-only": "passed",
        "import:absent": "failed",
    }
    assert run.checks["import:raises"]["message"].endswith("AttributeError: no tril")
    assert "importing space.part" in run.checks["import:space-part"]["message"]
    evidence = run.checks["import:aborts"]["evidence"]
    assert (evidence["signal"], evidence["output"]) == ("SIGABRT", "last words\n")


def test_a_crash_while_a_module_is_taken_apart_fails_its_import(image):
    source = "import os\nclass Last:\n    def __del__(self, abort=os.abort): abort()\n"
    image.install("parting", {"parting.py": source + "kept = Last()\nkept.cycle = kept"})
    check = image.run("--only", "import:parting").checks["import:parting"]
    assert (check["status"], check["message"]) == ("crashed", "Killed by SIGABRT while exiting.")


def test_hang_is_reported_with_its_stack(image):
    image.install("stuck", {"stuck.py": "import time\ndef wait_for_ever(): time.sleep(60)\nwait_for_ever()"})
    check = image.run("--only", "import:stuck", "--deadline", "1.5").checks["import:stuck"]
    assert (check["status"], check["message"]) == ("hung", "Still importing stuck after 1.5 s.")
    assert "in wait_for_ever" in check["evidence"]["stack"]


def test_conflict_in_one_import_order(image):
    image.install_jax()
    image.install_torch_xla("if 'tensorflow' in sys.modules: os.abort()")
    image.install("tensorflow-cpu", {"tensorflow.py": ""})
    assert image.run("--only", "import-order:*").statuses == {
        "import-order:jax,tensorflow,torch_xla": "crashed",
        "import-order:torch_xla,tensorflow,jax": "passed",
    }


def test_import_order_names_a_borrowed_libtpu(image):
    image.install_jax("os.environ['TPU_LIBRARY_PATH'] = '/jax/libtpu.so'")
    image.install_torch_xla()
    image.spec["runtimes"] = {name: {"path": f"/{name}/libtpu.so"} for name in ("jax", "torch_xla")}
    (check,) = image.run("--only", "import-order:jax,*").checks.values()
    assert check["status"] == "failed"
    assert "torch_xla would load /jax/libtpu.so, not its own" in check["message"]


def test_import_order_blames_tensorflow_beside_torch_xla(image):
    image.install("tensorflow", {"tensorflow.py": "import os; os.abort()"}, named=False)
    image.install_torch_xla()
    (check,) = image.run("--only", "import-order:torch_xla,*").checks.values()
    assert check["status"] == "crashed" and check["evidence"]["signal"] == "SIGABRT"
    assert check["message"].count("tensorflow 1.0 and torch_xla 1.0 each bring a copy of XLA") == 1


def test_empty_trust_store(image):
    run = image.run(SSL_CERT_FILE="absent.pem", SSL_CERT_DIR="absent")
    assert run.statuses == {"trust-store": "failed"}
    assert "absent.pem" in run.checks["trust-store"]["message"]


def test_checks_after_a_failure_are_skipped(image):
    image.install("jax", {"jax.py": "1 / 0"})
    image.install("flax", {"flax.py": ""}, named=False)
    run = image.run("--only", "import:jax", "--only", "topology:*", "--only", "train:*")
    assert run.statuses == {"import:jax": "failed", "topology:jax": "skipped", "train:flax": "skipped"}
    assert run.checks["train:flax"]["message"] == "Needs topology:jax, which did not pass."


def test_training_fails_on_frameworks_that_cannot_train(image):
    image.install_jax()
    image.install("flax", {"flax/__init__.py": ""})
    image.install_torch_xla()
    run = image.run("--only", "topology:*", "--only", "spawn:*", "--only", "train:*", PJRT_DEVICE="TPU")
    assert run.statuses == {
        "topology:jax": "passed",
        "topology:torch_xla": "passed",
        "spawn:torch_xla": "passed",
        "train:flax": "failed",
        "train:torch_xla": "failed",
    }
    assert {check["level"] for check in run.checks.values()} == {"simulated"}


def test_wrong_answers_from_devices(image):
    image.install_jax("reduce = lambda parts: parts[0]")
    image.install_torch_xla("COUNT = 3")
    run = image.run("--only", "topology:*")
    assert [check["message"] for check in run.checks.values()] == [
        "The sum over 4 devices came to 1, not 10.",
        "Found 3 devices where the accelerator has 4.",
    ]


def test_one_host_of_a_slice(image, host):
    host.add_v4()
    image.install_jax(
        "COUNT, HOSTS = (8, 2) if ON_TPU else (1, 1)\nprint('libtpu.so already in use by another process')"
    )
    run = image.run("--accelerator", "v4-16")
    assert (run.code, run.report["mode"], run.report["busy"]) == (0, "hardware", False)
    levels = {name: check["level"] for name, check in run.checks.items()}
    assert levels.items() >= {"import:jax": "simulated", "topology:jax": "hardware"}.items()
    assert (levels["trust-store"], levels["libtpu:jax"]) == ("simulated", "compiled")


def test_falling_back_to_the_cpu_fails(image, host):
    host.add_v4()
    image.install_jax("PLATFORM = 'cpu'")
    image.install_torch_xla("PLATFORM = 'CPU'")
    run = image.run("--only", "topology:*")
    assert run.code == 1
    assert ["fell back to the CPU" in check["message"] for check in run.checks.values()] == [True, True]


@pytest.mark.parametrize("fault", [f"def devices(): raise {BUSY}", f"PLATFORM = 'cpu'\nprint({BUSY})"])
def test_busy_tpu(image, host, fault):
    image.site.write("sitecustomize.py", NO_PAUSES)
    host.add_v4()
    image.install_jax(fault)
    image.install_torch_xla()
    run = image.run("--only", "topology:*")
    assert (run.code, run.report["busy"]) == (3, True)
    assert run.statuses == {"topology:jax": "skipped", "topology:torch_xla": "skipped"}
    assert "process 176028" in run.checks["topology:jax"]["message"]


def test_a_tpu_that_is_let_go_in_time_is_not_busy(image, host):
    host.add_v4()
    image.site.write("sitecustomize.py", NO_PAUSES)
    seen = str(image.folder / "seen")
    image.install_jax(f"if not os.path.exists({seen!r}):\n    os.mkdir({seen!r})\n    raise {BUSY}")
    run = image.run("--only", "topology:*")
    assert (run.code, run.statuses) == (0, {"topology:jax": "passed"})


def test_the_slice_that_the_machine_declares_is_expected(image, host):
    host.add_v4()
    image.install_jax("COUNT, HOSTS = 8, 2")
    run = image.run("--only", "multi-host:*", TPU_ACCELERATOR_TYPE="v4-16")
    assert (run.report["accelerator"], run.statuses) == ("v4-16", {"multi-host:jax": "passed"})
    asked = image.run("--only", "multi-host:*", "--accelerator", "v4-8", TPU_ACCELERATOR_TYPE="v4-16")
    assert asked.report["accelerator"] == "v4-8"


@pytest.mark.parametrize(
    ("declared", "said"), [("v4-16", "Not all 2 workers joined"), ("", "may be waiting for other hosts")]
)
def test_a_runtime_that_never_starts_may_be_waiting_for_other_hosts(image, host, declared, said):
    host.add_v4()
    image.install_torch_xla("import time\ndef use_spmd(): time.sleep(60)")
    run = image.run("--only", "topology:*", "--deadline", "2", TPU_ACCELERATOR_TYPE=declared)
    assert run.code == 3 and said in run.checks["topology:torch_xla"]["message"]


def test_bare_host_names_are_named_as_the_cause(image, host):
    host.add_v4()
    image.install_torch_xla("def spawn(*a, worker='w0', **k): worker.split(':')[2]")
    assert "bare host names" in image.run("--only", "spawn:*").checks["spawn:torch_xla"]["message"]


def test_a_busy_message_beside_another_error_is_noise(image, host):
    host.add_v4()
    image.install_jax(f"print({BUSY})\ndef devices(): raise RuntimeError('PJRT API mismatch')")
    run = image.run("--only", "topology:*")
    assert (run.code, run.report["busy"]) == (1, False)


def test_spawn_names_the_variable_that_breaks_it(image, host):
    host.add_v4()
    image.install_torch_xla("def spawn(*a, **k): raise RuntimeError('Expected 4 worker addresses, got 1.')")
    check = image.run("--only", "spawn:*", TPU_PROCESS_ADDRESSES="local").checks["spawn:torch_xla"]
    assert check["status"] == "failed"
    assert check["message"].startswith("TPU_PROCESS_ADDRESSES=local")


def test_hardware_mode_stops_early_when_it_cannot_succeed(image, host):
    def message(*flags):
        return image.run("--only", "topology:*", *flags).checks["topology:jax"]["message"]

    image.install_jax()
    assert "No TPU device node" in message("--mode", "hardware")
    host.add_v4()
    assert "PCI id 0x005e" in message("--accelerator", "v5litepod-4")
    image.spec["runtimes"] = {"jax": {"path": None}}
    assert "lacks the libtpu" in message()


SLOW_STEP = """
import time
class Slow:
    def lower(self): return self
    def compile(self): time.sleep({compiling})
def default_backend(): return PLATFORM
def reduce(parts):
    from smoke.probes import on_jax
    on_jax.compiled(Slow())
    time.sleep({running})
    return sum(parts)
"""


@pytest.mark.parametrize(
    ("compiling", "running", "status", "said"),
    [(60, 0, "hung", "Still compiling the step for the CPU after 1 s."), (0.05, 1.5, "passed", "is right")],
)
def test_the_compile_deadline_holds_with_no_libtpu_and_only_while_compiling(
    image, compiling, running, status, said
):
    image.install_jax(SLOW_STEP.format(compiling=compiling, running=running))
    image.spec["deadlines"] = {"compile": 1}
    check = image.run("--only", "topology:jax").checks["topology:jax"]
    assert check["status"] == status and said in check["message"]
