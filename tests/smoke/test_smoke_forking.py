"""torch_xla's device checks share one import, and are judged as if they didn't."""

import os
import time

import psutil
import pytest

CHECKS = ("--only=import:torch-xla", "--only=topology:*", "--only=spawn:*")
COUNTS_IMPORTS = "with open({log!r}, 'a') as log: print(os.getpid(), file=log)\n"


def imports(image, fault="", *flags, **env):
    log = image.folder / "imports"
    image.install_torch_xla(COUNTS_IMPORTS.format(log=str(log)) + fault)
    return image.run(*(flags or CHECKS), **env), len(log.read_text().split())


def test_later_checks_import_nothing_again(image):
    run, count = imports(image)
    assert (run.code, count) == (0, 1)
    forked = [name for name, check in run.checks.items() if check["evidence"].get("forked")]
    assert forked == ["topology:torch_xla", "spawn:torch_xla"]


def test_on_a_tpu_each_check_is_a_fresh_process(image, host):
    host.add_v4()
    run, count = imports(image)
    assert (run.report["mode"], run.code, count) == ("hardware", 0, 3)


def test_beside_virtual_chips_the_checks_share_one_import(image, host):
    host.add_v4()
    run, count = imports(image, TPUENV_VIRTUAL_TPU="yes")
    assert (run.report["mode"], run.code, count) == ("hardware", 0, 1)


def test_a_fork_has_the_devices_of_its_own_check(image):
    fault = "assert os.environ['CPU_NUM_DEVICES'] == '4'\n"
    assert imports(image, fault)[0].code == 0


def test_import_checks_are_fresh_processes(image):
    run, count = imports(image, "", "--only=import:*", *CHECKS)
    # The stand-in for torch imports torch_xla too.
    assert (run.code, count) == (0, 2)


def test_the_shared_import_must_still_exit_cleanly(image):
    fault = "class Cycle:\n    def __del__(self, abort=os.abort): abort()\nC = Cycle(); C.own = C\n"
    check = imports(image, fault)[0].checks["import:torch-xla"]
    assert check["status"] == "crashed" and "while exiting" in check["message"]


def test_a_check_chosen_alone_imports_for_itself(image):
    run, count = imports(image, "", "--only=spawn:*")
    assert (run.code, count) == (0, 1)
    assert "forked" not in run.checks["spawn:torch_xla"]["evidence"]


def test_a_fork_has_nothing_of_the_first_checks_runtime(image):
    fault = "STARTED = []\ndef use_spmd(): STARTED.append(1)\ndef xla_device(): assert len(STARTED) == USES\n"
    fault += (
        "USES = 1\nplain = spawn\ndef spawn(*a, **k):\n    global USES\n    USES = 0\n    plain(*a, **k)\n"
    )
    run, _ = imports(image, fault)
    assert run.code == 0


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("raise ValueError('no workers')", "failed", "Failed while running xmp.spawn: ValueError"),
        ("os.abort()", "crashed", "Killed by SIGABRT while running xmp.spawn"),
        ("os._exit(7)", "crashed", "ended with status 7 while running xmp.spawn"),
        ("time.sleep(60)", "hung", "Still running xmp.spawn"),
        ("plain(*a, **k); atexit.register(os.abort)", "crashed", "Killed by SIGABRT while exiting"),
    ],
)
def test_a_fork_fails_as_a_fresh_process_does(image, body, status, said):
    fault = f"import atexit, time\nplain = spawn\ndef spawn(*a, **k):\n    print('last words')\n    {body}\n"
    run, count = imports(image, fault, *CHECKS, f"--deadline={3 if status == 'hung' else 30}")
    check = run.checks["spawn:torch_xla"]
    assert (count, check["status"], check["evidence"]["forked"]) == (1, status, True)
    assert said in check["message"] and "last words" in check["evidence"]["output"]
    if "abort()" in body or status == "hung":
        assert "in spawn" in check["evidence"]["stack"]


def test_a_fork_can_wait_for_its_own_children(image):
    fault = "import subprocess\nplain = spawn\n"
    fault += (
        "def spawn(*a, **k):\n    assert subprocess.call('exit 5', shell=True) == 5\n    plain(*a, **k)\n"
    )
    assert imports(image, fault)[0].code == 0


def test_a_user_with_no_home_gets_one_in_a_fork(image):
    fault = (
        "plain = spawn\ndef spawn(*a, **k):\n    os.mkdir(os.path.expanduser('~/x'))\n    plain(*a, **k)\n"
    )
    assert imports(image, fault, HOME="/nowhere")[0].code == 0


def test_without_its_fork_server_a_check_imports_for_itself(image):
    run, count = imports(image, "os.register_at_fork(after_in_child=lambda: os._exit(0))")
    assert (run.code, count) == (0, 3)


def test_no_process_outlasts_the_suite(image):
    log = image.folder / "forks"
    fault = "def note():\n    with open(LOG, 'a') as log: print(os.getpid(), file=log)\n"
    run, _ = imports(image, f"LOG = {str(log)!r}\n{fault}os.register_at_fork(after_in_child=note)")
    pids = [int(pid) for pid in log.read_text().split()]
    assert run.code == 0 and len(pids) == 5 and os.getpid() not in pids
    end = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < end:
        time.sleep(0.05)
    assert not any(map(is_running, pids))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
