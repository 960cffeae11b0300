"""`run --slice`, with stand-ins for gcloud and Docker. The integration tests have real ones."""

import os
import shlex
import subprocess

import pytest
from fixtures.cloud import IMAGE, Cloud, launch
from fixtures.world import tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.run import gcloud
from tpuenv._internal.run.gcloud import Slice
from tpuenv._internal.run.relay import Stream
from tpuenv.errors import InputError, OutsideError


@pytest.fixture
def cloud(tmp_path, programs, monkeypatch):
    return Cloud(tmp_path, programs, monkeypatch)


def run(**options):
    return launch(**{"slice": "my-tpu", "zone": "r-a", **options})


def count(cloud, verb):
    """How often each worker's Docker was told to do that."""
    return [(home / "verbs").read_text().split().count(verb) for home in cloud.homes]


def test_every_worker_runs_one_digest_in_its_own_folders(published, cloud, programs):
    cloud.has("tpu-vm")
    awkward = ["sh", "-c", "echo '$HOME' \"$(id)\"; `x`\n"]
    flags = ["--slice=me@my-tpu", "--zone=r-a", "--folder=code", "-v", "~/data:/data", "--privileged"]
    ran = tpuenv("run", published, *flags, "--tunnel-through-iap", "--json", "--", *awkward)
    for home in cloud.homes:
        arguments = (home / "words").read_text().split("\0")[:-1]
        assert arguments[-4:] == [ran.json["image"], *awkward] and (home / ".cache/huggingface").is_dir()
        assert set(arguments) >= {
            *("--device=/dev/vfio", "--privileged", f"--user={os.getuid()}:{os.getgid()}"),
            f"--mount=type=bind,source={home}/code,target=/work",
            f"--mount=type=bind,source={home}/data,target=/data",
        }
    assert "@sha256:" in ran.json["image"] and "certified for v4-8, and this is a v5litepod-16" in ran.err
    describe, *_, last = programs.calls("gcloud")
    assert describe[:6] == shlex.split("compute tpus tpu-vm describe my-tpu --zone=r-a")
    assert last[:9] == shlex.split(
        "alpha compute tpus tpu-vm ssh me@my-tpu --zone=r-a --worker=all --tunnel-through-iap"
    )


@pytest.mark.parametrize(
    ("kind", "facts", "accelerator", "connections"),
    [
        ("instance", {"machine": "ct6e-standard-8t"}, "v6e-8", ["my-tpu"]),
        ("group", {"machine": "tpu7x-standard-4t"}, "tpu7x-16", ["w0", "w1"]),
        ("regional-group", {"machine": "ct5p-hightpu-4t-tpu"}, "v5p-16", ["w0", "w1"]),
        ("group", {"policies": {}}, "v6e-4", ["w0", "w1"]),
    ],
)
def test_a_slice_is_found_in_compute_engine(cloud, kind, facts, accelerator, connections):
    cloud.has(kind, **facts)
    workers, found = gcloud.find(Slice("my-tpu", "r-a", user="me"), None, None)
    assert found == accelerator
    assert [one.ssh("x")[:5] for one in workers.connections()] == [
        ["gcloud", "compute", "ssh", f"me@{name}", "--zone=r-a"] for name in connections
    ]


@pytest.mark.parametrize(
    ("kind", "facts", "said"),
    [
        ("group", {"size": 4}, "2 of the 4 instances"),
        ("group", {"status": "STAGING"}, "0 of the 2 instances"),
        ("group", {"size": "many"}, "can't be read"),
        ("instance", {"status": "TERMINATED"}, "is TERMINATED"),
        ("instance", {"machine": "n2-standard-4"}, "not a known TPU machine"),
        ("instance", {"workers": {}}, "finds no slice my-tpu:\n.*not found"),
    ],
)
def test_a_slice_that_isnt_all_there_is_refused(cloud, kind, facts, said):
    cloud.has(kind, **facts)
    with pytest.raises(OutsideError, match=said):
        run(slice_kind=kind)


def test_an_unknown_machine_is_what_the_user_says(cloud):
    cloud.has("instance", machine="ct9-standard-4t")
    assert gcloud.find(Slice("my-tpu"), "instance", "v6e-4")[1] == "v6e-4"


@pytest.mark.parametrize("kind", ["tpu-vm", "instance"])
def test_a_connection_that_drops_at_every_step_changes_nothing(cloud, capfd, kind):
    steps = [("pull", "after"), ("docker run", "after"), ("logs", 2), ("logs", "after"), ("rm", "after")]
    cloud.has(kind, *[(0, word, moment, 1) for word, moment in steps])
    (cloud.homes[0] / "status").write_text("7")
    assert run(slice_kind=kind)[0].status == 7
    shown, workers = capfd.readouterr(), len(cloud.homes)
    assert sorted(shown.out.split()) == sorted(["one", "two", "three"] * workers)
    assert shown.err == "warned\n" * workers
    assert count(cloud, "run") == count(cloud, "rm") == [1] * workers and count(cloud, "logs")[0] == 3


def test_a_status_of_255_is_not_a_dropped_connection(cloud):
    cloud.has("tpu-vm")
    (cloud.homes[0] / "status").write_text("255")
    assert run()[0].status == 255 and count(cloud, "logs") == [1, 1]


def test_gclouds_own_failure_is_not_the_jobs(cloud, programs):
    cloud.has("instance")
    stand_in = (programs.folder / "gcloud").read_text()
    offline = "if 'logs' in words[-1]: sys.exit('no route to host')\n"
    (programs.folder / "gcloud").write_text(stand_in.replace("import gcloud\n", f"import gcloud\n{offline}"))
    with pytest.raises(OutsideError, match="may still be running") as caught:
        run(slice_kind="instance", name="job")
    assert "docker stop job" in caught.value.hint and count(cloud, "rm") == [0]


@pytest.mark.parametrize(
    ("fault", "error", "said", "started"),
    [
        ("no-pull", OutsideError, "nothing was started", [0, 0]),
        ("made", InputError, "already has a container", [0, 0]),
        ("no-run", OutsideError, "didn't start on every worker:\ndenied", [1, 1]),
    ],
)
def test_when_one_worker_cant_start_none_runs(cloud, fault, error, said, started):
    cloud.has("tpu-vm")
    (cloud.homes[1] / fault).touch()
    with pytest.raises(error, match=said):
        run()
    assert count(cloud, "run") == started and not (cloud.homes[0] / "made").exists()
    assert count(cloud, "rm")[1] == 0


def test_a_worker_that_lost_its_container_doesnt_start_another(cloud):
    cloud.has("tpu-vm")
    (cloud.homes[1] / "no-wait").touch()
    with pytest.raises(OutsideError, match="lost the job's container"):
        run()
    assert count(cloud, "run") == [1, 1]


def test_a_worker_with_no_way_in_is_told_of_iap(cloud):
    cloud.has("instance", (0, "", "before", 99))
    with pytest.raises(OutsideError) as caught:
        run(slice_kind="instance")
    assert "--tunnel-through-iap" in caught.value.hint


def test_the_lines_for_a_detached_job_reach_every_instance(cloud):
    cloud.has("group")
    launched, _ = run(slice="me@my-tpu", slice_kind="group", detach=True)
    subprocess.run(launched.stop, shell=True, check=True)
    assert count(cloud, "stop") == [1, 1] and count(cloud, "logs") == [0, 0]


def test_printed_lines_start_the_job_once_each_time_that_they_are_run(cloud):
    cloud.has("tpu-vm", (0, "docker run", "after", 1))
    script = run(dry_run=True)[0].script
    assert [shlex.split(line)[0] for line in script.splitlines()] == ["gcloud", "gcloud"]
    for times in (1, 2):
        assert b"three" in subprocess.run(script, shell=True, check=True, capture_output=True).stdout
        assert count(cloud, "run") == [times, times]


def test_a_dry_run_and_index_only_never_call_gcloud(cloud, programs, monkeypatch):
    monkeypatch.setenv("TPUENV_INDEX_ONLY", "1")
    assert run(dry_run=True, accelerator="tpu7x-8")[0].script.startswith("gcloud compute ssh my-tpu")
    assert "list-instances my-tpu" in run(dry_run=True, accelerator="tpu7x-32")[0].script
    with pytest.raises(OutsideError, match="forbids"):
        run()
    assert not programs.calls("gcloud")


def test_a_full_name_gives_the_project_and_the_zone():
    command = launch(slice="projects/p/locations/r-a/nodes/my-tpu", dry_run=True)[0].command
    assert command[5:8] == ["my-tpu", "--zone=r-a", "--project=p"] and IMAGE in command[-1]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"slice": "-x"}, "not a TPU's name"),
        ({"slice": "projects/p/locations/other/nodes/n"}, "not in that --zone"),
        ({"zone": "", "slice_kind": "regional-group"}, "needs the zone"),
        ({"internal_ip": True, "tunnel_through_iap": True}, "two ways in"),
        ({"restarts": 0}, "is for --jobset"),
        ({"host_network": False}, "or --jobset, not for --slice"),
        ({"compile_cache": "s3://b"}, "can't hold a cache"),
        ({"compile_cache": "gs://b", "env": ["JAX_COMPILATION_CACHE_DIR=/x"]}, "disagree"),
    ],
)
def test_bad_usage(options, said):
    with pytest.raises(InputError, match=said):
        run(dry_run=True, **options)


@pytest.mark.parametrize(
    ("options", "word", "warns"),
    [
        ({"accelerator": "v4-8"}, "JAX_COMPILATION_CACHE_DIR=/cache/xla/jax", False),
        ({}, "JAX_COMPILATION_CACHE_DIR=/cache/xla/jax", True),
        ({"compile_cache": "gs://b/c"}, "JAX_COMPILATION_CACHE_DIR=gs://b/c", False),
        ({"compile_cache": "/nfs/xla"}, "source=/nfs/xla,target=/cache/xla", False),
        ({"mounts": ["/nfs/xla:/cache/xla"]}, "source=/nfs/xla,target=/cache/xla", False),
    ],
)
def test_several_workers_need_one_compilation_cache(options, word, warns):
    launched, warnings = run(dry_run=True, **{"accelerator": "v4-32", **options})
    assert word in launched.command[-1] and any("--compile-cache" in one for one in warnings) is warns


def test_an_image_without_libtpu_is_said_to_waste_the_slice():
    assert "has no libtpu" in run(dry_run=True, no_tpu=True)[1][0]


def records(lines, container=b"c"):
    return b"".join(b"run:%s:%d:%s\n" % (container, number, line) for number, line in enumerate(lines, 1))


@given(st.lists(st.binary().map(lambda line: line.replace(b"\n", b"")), min_size=1), st.data())
def test_each_line_is_shown_once_wherever_the_log_was_cut(lines, data):
    stream = Stream("run")
    sent = records(lines[: data.draw(st.integers(0, len(lines)))]) + records(lines)
    cut = data.draw(st.integers(0, len(sent)))
    assert stream.feed(sent[:cut]) + stream.feed(sent[cut:]) == b"\n".join(lines) + b"\n"


def test_half_a_line_and_a_rotated_log_lose_nothing():
    stream = Stream("run")
    assert stream.feed(b"run:c:1:a\nrun:c:2:ha" + records([b"a", b"half"])) == b"a\nhahalf\n"
    assert stream.feed(records([b"later", b"last"])) == b"later\nlast\n"
