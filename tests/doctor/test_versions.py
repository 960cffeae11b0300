import gzip
import json

import pytest
from fixtures.world import tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.doctor.diagnosis import diagnose
from tpuenv._internal.doctor.report import Report

WANTED = {"jax": "0.4.30", "torch-xla": "2.3.0"}
FORMS = {
    "freeze": "jax==0.4.30\ntorch-xla==2.3.0\n",
    "one line": "absl-py==2.1.0 jax==0.4.30 six==1.16.0 torch_xla==2.3.0",
    "pip list": "Package    Version\n---------- -------\nJAX        0.4.30\ntorch-xla  2.3.0   /src/xla\n",
    "pip list as JSON": json.dumps([{"name": name, "version": version} for name, version in WANTED.items()]),
    "pip show": "Name: jax\nVersion: 0.4.30\nSummary: x\n---\nName: torch_xla\nVersion: 2.3.0\n",
    "conda list": "# Name  Version  Build  Channel\njax  0.4.30  pyhd8ed1ab_0  conda-forge\ntorch-xla 2.3.0 pypi_0 pypi",
    "conda export": "dependencies:\n  - jax=0.4.30=pyhd8ed1ab_0\n  - pip:\n    - torch-xla==2.3.0\n",
    "requirements": "# jax==0.1\njax[tpu] == 0.4.30 ; python_version > '3.8'  # was jax==0.2\ntorch_xla==2.3.0 \\\n",
    "install lines": "!pip install -q 'jax[tpu]==0.4.30' \\\n  https://x.test/torch_xla-2.3.0-cp310-cp310-linux_x86_64.whl",
    "pip's output": "Collecting jax==0.4.31\nSuccessfully installed jax-0.4.30 torch_xla-2.3.0\nUninstalling jax-0.4.1",
    "satisfied": "Requirement already satisfied: jax>=0.4 in /x (from flax) (0.4.30)\ntorch-xla @ file:///torch_xla-2.3.0-cp310-x.whl",
    "reports": "jax:    0.4.30\n[pip3] torch_xla==2.3.0\n",
    "markdown": "### Setup\n- **JAX version**: `0.4.30`\n- torch_xla version [e.g. 2.1]: 2.3.0\nIt was removed in JAX 0.4.24.",
    "table": "| package | version |\n|---|---|\n| jax | 0.4.30 |\n| torch_xla | 2.3.0 |",
    "colours": "\x1b[32m+\x1b[0m \x1b[1mjax\x1b[0m==0.4.30\n + torch-xla==2.3.0",
    "notebook": json.dumps(
        {
            "cells": [
                {"cell_type": "markdown", "source": "jax==0.1.1"},
                {
                    "cell_type": "code",
                    "source": ["%pip install ", "jax==0.4.30"],
                    "outputs": [{"text": ["torch-xla 2.3.0\n"]}],
                },
            ]
        }
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n")], ids=["clean", "windows"]
)
def test_every_form_gives_the_same_versions(folder, form, saved):
    (folder / "pasted").write_bytes(saved(FORMS[form].replace("\\\n  ", "\\\r  ")).encode())
    assert tpuenv("doctor", "pasted", "--json").json["versions"] == WANTED


@given(
    st.dictionaries(
        st.from_regex(r"x[a-z]{1,8}(-[a-z]{1,8})?", fullmatch=True),
        st.from_regex(r"[1-9]\.[0-9](\.[0-9])?(rc1|\.dev2024|\.post1)?(\+cpu)?", fullmatch=True),
    ),
    st.sampled_from(["{}=={}\n", "{}=={} ", "{}   {}\n", "\t- {}: {}\n"]),
)
def test_any_list_reads_back(versions, form):
    report = Report()
    report.read("".join(form.format(*pair) for pair in versions.items()))
    assert {name: str(seen.version) for name, seen in report.versions.seen.items()} == versions


PIECES = [
    "jax",
    "torch_xla",
    "libtpu",
    "jaxlib",
    "torch",
    "python",
    "numpy",
    " ",
    "==",
    "\n",
    "0.4.1",
    "2.16",
    "99.0",
    "0.1",
]
PIECES += [
    "No module named '",
    "jax.x",
    "satisfies the requirement ",
    "SIGSEGV",
    "v6e-9",
    "tpu-vm-base",
    "_ARRAY_API not found",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40))
def test_any_text_gets_an_answer(pieces):
    report = Report()
    report.read("".join(pieces))
    assert all(found.cause and (found.fix or found.severity == "note") for found in diagnose(report))


def test_what_is_installed_outranks_what_was_asked_for_or_mentioned():
    report = Report()
    report.read(
        "jax  0.4.30\npip install jax==0.4.1 flax==0.8.0\nI think that flax 0.7.0 was fine, but who knows"
    )
    assert [str(report.versions.get(name)) for name in ("jax", "flax")] == ["0.4.30", "0.8.0"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "nothing in"),
        (gzip.compress(b"jax==0.4.30", mtime=0), "Unpack it"),
        (b'{"cells": [', "damaged JSON"),
    ],
)
def test_what_cant_be_read_says_why(folder, content, said):
    (folder / "pasted").write_bytes(content)
    assert said in tpuenv("doctor", "pasted", status=2).err
    assert "can't be read" in tpuenv("doctor", "absent", status=2).err
