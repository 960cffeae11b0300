"""A log says the same behind any margin, and inside any JSON record."""

import io
import json

import pytest

from tpuenv import api
from tpuenv._internal.requirements import listing
from tpuenv._internal.utils import ui

MARGINS = [
    "2024-03-19T10:00:{n:02}.123456789Z ",
    "2024-03-19T10:00:{n:02}.1+01:00 stdout F ",
    "[2024-03-19 10:00:{n:02},123] ",
    "10:00:{n:02} ",
    "[worker 0] ",
    "[rank{n}]: ",
    "[1,0]<stdout>:",
    "[pod/train-0-abcde/main] 2024-03-19T10:00:{n:02}Z ",
    "Mar 19 10:00:{n:02} t1v-n-1a2b-w-0 startup-script[812]: ",
    "test\tInstall dependencies\t2024-03-19T10:00:{n:02}.0000000Z ",
    "\x1b[36m(Trainer pid=12, ip=10.0.0.2)\x1b[0m ",
    "#8 {n}.345 ",
    'Step #1 - "build": ',
    "{n}.5s {n} ",
    " 3: ",
    "Worker 3: ",
    "trainer-1  | ",
    "2024-03-19 10:00:{n:02},123 - train - INFO - ",
    "2024-03-19 10:00:{n:02}.123 | INFO     | __main__:main:{n} - ",
    "INFO:root:",
    "check_requirements INFO ",
    "I0319 10:00:{n:02}.123456 140234 train.py:12] ",
    "remote: ",
    "1710842400.{n} my/job> ",
    "    {n}\t",
]
RECORDS = {
    "Cloud Logging": lambda lines: "\n".join(
        json.dumps({"textPayload": line, "severity": "ERROR"}).replace("'", "\\u0027") for line in lines
    ),
    "one message": lambda lines: json.dumps({"jsonPayload": {"message": "\n".join(lines)}}),
    "an export": lambda lines: json.dumps(
        [{"insertId": "a", "textPayload": line} for line in lines], indent=2
    ),
    "a cut-off export": lambda lines: json.dumps([{"textPayload": "\n".join(lines)}])[:-3],
    "Kaggle": lambda lines: (
        "[" + "\n,".join(json.dumps({"time": 1.5, "data": f"{x}\n"}) for x in lines) + "]"
    ),
    "Docker around JSON": lambda lines: "\n".join(
        json.dumps({"log": json.dumps({"msg": f"[worker 1] {line}"}) + "\n"}) for line in lines
    ),
    "behind a time": lambda lines: "\n".join(f"10:00:00 {json.dumps({'event': line})}" for line in lines),
    "logfmt": lambda lines: "\n".join(f"ts=1.5 level=error msg={json.dumps(line)}" for line in lines),
}
WRAPPERS = {
    **{m: lambda lines, m=m: "\n".join(m.format(n=n) + x for n, x in enumerate(lines)) for m in MARGINS},
    **RECORDS,
}
PACKAGES = {"jax": "0.4.23", "jaxlib": "0.4.23", "scipy": "1.13.0", "six": "1.16.0"}
LISTS = {
    "freeze": [f"{name}=={version}" for name, version in PACKAGES.items()],
    "table": ["Package Version", "------- -------", *(f"{n:7} {v}" for n, v in PACKAGES.items())],
    "installed": ["Successfully installed " + " ".join(f"{n}-{v}" for n, v in PACKAGES.items())],
    "shown": [line for n, v in PACKAGES.items() for line in (f"Name: {n}", f"Version: {v}")],
}
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/usr/lib/python3.10/site-packages/flax/core.py", line 1, in <module>',
    "    from jax.random import KeyArray",
    "ImportError: cannot import name 'KeyArray' from 'jax.random' (/usr/lib/python3.10/site-packages/jax/random.py)",
]


def diagnosed(text):
    return [
        (one.kind, one.severity, one.cause, one.fix) for one in api.doctor(stream=io.StringIO(text)).findings
    ]


def listed(text):
    return {name: str(version) for name, version in listing.of_parts([text], "it").versions.items()}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_list_is_found_among_a_logs_other_lines(wrapper):
    for form, lines in LISTS.items():
        log = ["Starting the job", *lines, "Training now", "step 100", "train_loss: 0.5"]
        assert listed(WRAPPERS[wrapper](log)) == PACKAGES, form


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("lines", [LISTS["freeze"], TRACEBACK], ids=["freeze", "traceback"])
def test_the_diagnosis_is_that_of_the_plain_text(wrapper, lines):
    expected = diagnosed("\n".join(lines))
    assert expected[0][1] == "error"
    assert diagnosed(WRAPPERS[wrapper](lines)) == expected


@pytest.mark.parametrize("lead", ["I tried: ", "# was: ", "Requires-Dist: ", "ERROR: cannot find "])
def test_words_before_a_pin_are_no_margin(lead):
    more = "" if lead == "I tried: " else f"{lead}flax==0.8.2\n"
    assert listed(f"six==1.16.0\n{lead}jax==0.4.1\n{more}") == {"six": "1.16.0"}


@pytest.mark.parametrize("margin", ["", "INFO - "])
def test_the_first_of_two_versions_on_a_line_is_no_margin(margin):
    text = f"{margin}jax 0.4.23, torch 2.2.1\n" * 2
    assert api.doctor(stream=io.StringIO(text)).versions == {"jax": "0.4.23", "torch": "2.2.1"}


def test_a_records_level_and_labels_count():
    record = {"message": "Unsupported nprocs (4), ignoring...", "level": "warning"}
    assert diagnosed(json.dumps(record))[0][1] == "warning"
    record = {"message": "Started on tpu-ubuntu2204-base", "labels": {"type": "v6e-8"}}
    assert diagnosed(json.dumps(record))[0][0] == "wrong-vm-runtime"


def test_a_message_with_half_a_surrogate_pair_can_be_printed():
    found = api.doctor(stream=io.StringIO(json.dumps({"message": "ValueError: no file caf\udce9"})))
    assert found.findings[0].evidence == ("ValueError: no file caf?",)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{"base_url": "x", "name": n, "version": v} for n, v in PACKAGES.items()], indent=2),
        json.dumps([{"name": n, "version": v} for n, v in PACKAGES.items()]) + "\n[notice] pip is old",
        "Packages:\n[worker 0] " + json.dumps([{"version": v, "name": n} for n, v in PACKAGES.items()]),
    ],
    ids=["conda", "pip and its notice", "in a log"],
)
def test_a_list_as_json(tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert listing.read(str(tmp_path / "list")).versions.keys() == PACKAGES.keys()


@pytest.mark.parametrize("form", ["jax=={}\n", "[worker 1] jax {}\n", "Name: jax\nVersion: {}\n"])
def test_a_version_isnt_taken_for_a_repeat(form):
    text = form.format("0.4.23") * 64 + form.format("0.4.30")
    assert api.doctor(stream=io.StringIO(text)).versions == {"jax": "0.4.30"}


def test_workers_that_disagree_are_named():
    with ui.directed_to(None) as warnings:
        assert listed("[worker 0] jax==0.4.23\n[worker 1] jax==0.4.30") == {"jax": "0.4.30"}
    assert "jax 0.4.23 and 0.4.30" in warnings[0]
