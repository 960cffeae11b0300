"""`tpuenv rehearse`, with an engine that answers with a prepared report."""

import json
from pathlib import Path

import pytest
from fixtures.world import locked, tpuenv

from tpuenv._internal.utils.process import Outcome

GIB = 2**30


def report(accelerator, peak):
    finding = {"kind": "out-of-memory", "severity": "error", "cause": "Too big.", "fix": "Shard it."}
    return {
        "verdict": "fits" if peak <= 16 * GIB else "out-of-memory",
        "accelerator": accelerator["accelerator_type"],
        "topology": accelerator["topology"],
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
def needs(mirror, engine):
    """Sets the bytes that the program needs on each of so many chips."""
    locked("six")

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
    assert "train.py:9: f32[]" in out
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
    ("words", "said"),
    [
        (["t"], "no command"),
        (["--", "true"], "one environment"),
        (["t", "--prefix=env", "--", "true"], "one environment"),
        (["t", "--accelerator=v5e-12", "--", "true"], "nearest"),
        (["t", "--mount=absent", "--", "true"], "no absent"),
        (["t", "--env=NOT_SET_HERE", "--", "true"], "not set"),
        (["t-no-tpu", "--", "true"], "no libtpu"),
    ],
)
def test_bad_usage(needs, words, said):
    assert said in tpuenv("rehearse", *words, status=2).err


def test_old_content_is_not_rehearsed(needs):
    needs(lambda chips: GIB)
    Path("model.py").write_text("WIDTH = 8")
    locked("six", more='[files]\n"/app/model.py" = "model.py"')
    tpuenv("rehearse", "t", "--", "true")
    Path("model.py").write_text("WIDTH = 80000")
    assert "Run `tpuenv lock t`" in tpuenv("rehearse", "t", "--", "true", status=1).err
