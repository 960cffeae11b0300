"""The tutorial's own commands, in one shell, with the output that it shows."""

import re
import shlex
import subprocess

import pytest

pytestmark = pytest.mark.integration

BLOCK = re.compile(r"(?:Save this as `([^`]+)`[^`]*)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
END = "-- the command ended with"


def steps(page):
    """Each command, with the lines that the page shows below it."""
    for filename, language, text in BLOCK.findall(page):
        if filename:
            yield f"printf %s {shlex.quote(text)} > {filename}", []
        elif language == "sh":
            yield from ((line, []) for line in text.splitlines())
        elif language == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *shown = part.splitlines()
                yield command, list(filter(None, shown))


def general(line):
    """Takes out what differs from day to day: digests, times, versions and counts."""
    return " ".join(re.sub(r"sha256:\w+|(?<!y = )(?<!x \+ )\b\d+(\.\d+)*", "N", line).split())


def test_the_tutorial_works_word_for_word(shipped, tmp_path):
    listed = list(steps((shipped / "docs/tutorial.md").read_text()))
    assert sum(command.startswith("tpuenv ") for command, _ in listed) >= 5
    # HOME stays as it is, since it may hold the settings of the package mirrors.
    script = "".join(f"{command}\necho {END} $?\n" for command, _ in listed).replace("~/", f"{tmp_path}/")
    done = subprocess.run(
        ["bash", "-c", script],
        cwd=shipped,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    results = re.findall(rf"(.*?){END} (\d+)\n", done.stdout.replace(f"{tmp_path}/", "~/"), re.DOTALL)
    has_libtpu = "line-no-tpu" not in done.stdout
    for (command, shown), (output, status) in zip(listed, results, strict=True):
        assert (status != "0") == any(line.startswith("error:") for line in shown), f"{command}\n{output}"
        if has_libtpu:
            shown = [line for line in shown if not re.search("no-tpu|[Ss]kipped|no TPU", line)]
        printed = set(map(general, output.splitlines()))
        assert [line for line in shown if general(line) not in printed] == [], f"{command}\n{output}"
