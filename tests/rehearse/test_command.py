"""`tpuenv rehearse`, with an engine that answers with a prepared report."""

import json
from pathlib import Path

import pytest
from fixtures.world import locked, tpuenv

from tpuenv._internal.rehearse import jaxlib
from tpuenv._internal.utils.process import Outcome

GIB = 2**30


def report(accelerator, peak):
    finding = {"kind": "out-of-memory", "severity": "error", "cause": "Too big.", "fix": "Shard it."}
    array = {"shape": "f32[9,9]", "count": 2, "bytes": GIB, "padding_bytes": GIB // 2, "name": "w"}
    return {
        "verdict": "fits" if peak <= 16 * GIB else "out-of-memory",
        "accelerator": accelerator["accelerator_type"],
        "topology": accelerator["topology"],
        "compiler": "open",
        "peak_low_bytes": peak * 9 // 10,
        "peak_high_bytes": peak,
        "arrays": [array | {"line": "train.py:3", "is_temporary": False}],
        "padding_bytes": GIB // 2,
        "found_tpu": True,
        "peak_bytes": peak,
        "limit_bytes": 16 * GIB,
        "memory": {"arguments": peak // 2, "temporaries": peak // 2, "outputs": 0, "other": 0},
        "peak_during": "jit_step",
        "peak_line": "train.py:7",
        "programs": [],
        "findings": [] if peak <= 16 * GIB else [finding | {"evidence": [], "score": 90}],
        "placeholders": [{"shape": "f32[]", "line": "train.py:9"}],
        "ended": "exited",
        "exit_status": 0,
        "seconds": 1.0,
        "output": "",
    }


@pytest.fixture
def needs(mirror, engine, monkeypatch):
    """Sets the bytes that the program needs on each of so many chips."""
    locked("six")
    monkeypatch.setattr(jaxlib, "find", lambda *_: jaxlib.NONE)

    def needing(bytes_on):
        def run(image, container):
            row = json.loads(container.command[-1])["accelerator"]
            return Outcome(0, json.dumps(report(row, bytes_on(row["chips"]))).encode())

        engine.run = run

    return needing


def test_the_report_draws_the_chip_and_only_a_fit_exits_with_0(needs):
    needs(lambda chips: 64 * GIB // chips)
    out = tpuenv("rehearse", "t", "--accelerator=v5e-8", "--", "true").out
    assert "8.00 GiB of 16.00 GiB" in out and f"[{'#' * 12}{'=' * 13}{'.' * 25}]" in out
    assert "train.py:9: f32[]" in out and "between 7.20 GiB and 8.00 GiB" in out and "an estimate" in out
    assert ["2", "x", "f32[9,9]", "1.00", "GiB", "512.0", "MiB", "train.py:3", "w"] in map(
        str.split, out.splitlines()
    )
    found = tpuenv("rehearse", "t", "--accelerator=v5e-1", "--json", "--", "true", status=1).json
    assert (found["verdict"], found["peak_bytes"], found["error"]["hint"]) == (
        "out-of-memory",
        64 * GIB,
        "Shard it.",
    )


@pytest.mark.parametrize(
    ("bytes_on", "tried", "status"),
    [
        (lambda chips: 200 * GIB // chips, ["v5litepod-1", "v5litepod-16"], 0),
        (lambda chips: GIB, ["v5litepod-1"], 0),
        (lambda chips: 20 * GIB, ["v5litepod-1", "v5litepod-4"], 1),
    ],
)
def test_smallest_passes_over_hopeless_sizes_and_stops_where_more_chips_dont_help(
    needs, bytes_on, tried, status
):
    needs(bytes_on)
    found = tpuenv(
        "rehearse", "t", "--accelerator=v5e", "--smallest", "--json", "--", "true", status=status
    ).json
    assert [one["accelerator"] for one in found["tried"]] == tried


def test_no_report_is_no_verdict(needs, engine):
    engine.run = lambda *_: Outcome(137, b"", b"Killed")
    assert "no report" in tpuenv("rehearse", "t", "--", "true", status=3).err


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["t"], "no command"),
        (["--", "true"], "one environment"),
        (["t", "--prefix=env", "--", "true"], "one environment"),
        (["t", "--accelerator=v5e-12", "--", "true"], "nearest"),
        (["t", "--mount=absent", "--", "true"], "no absent"),
        (["t", "--env=NOT_SET_HERE", "--", "true"], "not set"),
        (["t-no-tpu", "--compiler=libtpu", "--", "true"], "no libtpu"),
        (["t", "--largest=1..8", "--", "true"], "no place"),
        (["t", "--largest=8..1", "--", "echo", "{}"], "like 1..512"),
        (["t", "--largest=0..1", "--", "echo", "{}"], "like 1..512"),
        (["t", "--largest=1..8", "--smallest", "--", "echo", "{}"], "not allowed with"),
    ],
)
def test_bad_usage(needs, arguments, said):
    assert said in tpuenv("rehearse", *arguments, status=2).err


def test_old_content_is_not_rehearsed(needs):
    needs(lambda chips: GIB)
    Path("model.py").write_text("WIDTH = 8")
    locked("six", more='[files]\n"/app/model.py" = "model.py"')
    tpuenv("rehearse", "t", "--", "true")
    Path("model.py").write_text("WIDTH = 80000")
    assert "Run `tpuenv lock t`" in tpuenv("rehearse", "t", "--", "true", status=1).err


def answer_by_batch(engine, verdict_of):
    def run(image, container):
        asked = json.loads(container.command[-1])
        verdict = verdict_of(int(asked["command"][-1].removeprefix("--batch=")))
        found = report(asked["accelerator"], GIB if verdict == "fits" else 20 * GIB) | {"verdict": verdict}
        return Outcome(0, json.dumps(found).encode())

    engine.run = run


@pytest.mark.parametrize(
    ("most", "multiple", "largest"), [(100, 1, 100), (100, 8, 96), (512, 1, 512), (0, 1, None)]
)
def test_largest_finds_the_last_number_that_fits(needs, engine, most, multiple, largest):
    def verdict_of(batch):
        if batch % multiple:
            return "crashed"
        return "fits" if batch <= most else "cannot-tell" if batch < 2 * most else "out-of-memory"

    answer_by_batch(engine, verdict_of)
    status = 0 if largest else 1
    found = tpuenv(
        "rehearse", "t", "--largest=1..512", "--json", "--", "train", "--batch={}", status=status
    ).json
    assert (found["largest"], found["verdict"]) == (largest, "fits" if largest else "out-of-memory")
    assert len(found["tried"]) <= 10


def test_a_targets_rehearsals_are_checks_of_its_certificate(needs, engine):
    locked("six", more='[rehearsals]\nsmall = "train --batch=1"\nLarge = ["train", "--batch=99"]')
    suite = engine.run
    answer_by_batch(engine, lambda batch: "fits" if batch == 1 else "cannot-tell")
    rehearsal = engine.run
    engine.run = lambda image, container: (rehearsal if container.mounts else suite)(image, container)
    found = tpuenv("certify", "t", "--json", status=1).json
    checks = {one["name"]: (one["status"], one["level"]) for one in found["checks"]}
    assert found["level"] == "failed"
    assert (checks["rehearse:small"], checks["rehearse:large"]) == (
        ("passed", "simulated"),
        ("failed", "simulated"),
    )


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('a = ""', "no whole command"),
        ('a = "python \'x"', "no whole command"),
        ('a = "cd src && python x.py"', "needs a shell"),
        ('a = "DEBUG=1 python x.py"', "needs a shell"),
        ('"a b" = "python x.py"', "can't name"),
        ('a = "python x.py --token=hf_' + "aB3" * 11 + 'x"', "holds a credential"),
    ],
)
def test_a_bad_rehearsal_is_refused(needs, line, said):
    path = Path("images/t.toml")
    path.write_text(f"{path.read_text()}\n[rehearsals]\n{line}\n")
    assert said in tpuenv("lock", "t", status=2).err


def test_smallest_stops_where_more_chips_dont_narrow_a_doubt(needs, engine):
    answer_by_batch(engine, lambda _: "cannot-tell")
    found = tpuenv(
        "rehearse", "t", "--accelerator=v5p", "--smallest", "--json", "--", "--batch=1", status=1
    ).json
    assert (found["verdict"], len(found["tried"])) == ("cannot-tell", 2)
