"""The main step of the GitHub Action. Its inputs come as variables, so that no shell reads them."""

import html
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from tpuenv import api

# GitHub keeps 10 GB of caches for a repository, and the layers alone rebuild an image.
_NOT_WORTH_KEEPING = ["files", "bytecode", "trees", "indexes", "resolvers"]


def _quoted(text: str) -> str:
    """Markdown means nothing inside <pre>, so a test's or a program's output stays text."""
    return f"<pre>{html.escape(text[-4000:])}</pre>"


def _certified(result: api.CertifyResult) -> Iterator[str]:
    passed = sum(check.status == "passed" for check in result.checks)
    yield f"**{result.level}** on {result.accelerator}: {passed} of {len(result.checks)} checks passed."
    yield f"`{result.digest}`"
    for check in result.checks:
        if check.status != "passed":
            yield _quoted(f"{check.name} {check.status}: {check.message}")
    for finding in result.findings:
        yield _quoted(f"{finding.cause}\nFix: {finding.fix}")


def _rehearsed(result: api.RehearseResult) -> Iterator[str]:
    memory = f"{result.peak_bytes / 2**30:.2f} of {result.limit_bytes / 2**30:.2f} GiB"
    yield f"Rehearsal on a virtual {result.accelerator}: **{result.verdict}**, with {memory} on a device."
    for finding in result.findings:
        yield _quoted(f"{finding.cause}\nFix: {finding.fix}")


def _examine(target: api.TargetInfo, inputs: Mapping[str, str], summary: list[str]) -> None:
    no_tpu, accelerator = inputs.get("NO_TPU", "").lower() == "true", inputs.get("ACCELERATOR") or None
    (lock,) = (checked := api.lock(target.name, check=True, log=sys.stderr)).targets
    summary += map(_quoted, lock.problems)
    checked.raise_if_failed()
    image = api.build(target.name, no_tpu=no_tpu, log=sys.stderr)
    if image.fallback:
        summary.append(_quoted(image.fallback))
    certified = api.certify(
        image.name,
        engine="sandbox",
        accelerator=accelerator,
        simulate=True,
        require="simulated" if image.no_tpu else target.level_without_tpu,
        log=sys.stderr,
    )
    summary += _certified(certified)
    certified.raise_if_failed()
    if command := inputs.get("REHEARSE"):
        try:
            arguments = shlex.split(command)
        except ValueError:
            raise api.InputError("The quotes of `rehearse` don't pair up.", "Fix the workflow.") from None
        rehearsed = api.rehearse(
            certified.name, arguments, accelerator=accelerator, engine="sandbox", log=sys.stderr
        )
        summary += _rehearsed(rehearsed)
        rehearsed.raise_if_failed()


def main(output: Path, inputs: Mapping[str, str]) -> int:
    """Examines every target, even after one has failed, and gives the exit status."""
    known = {target.name: target for target in api.list_targets(log=sys.stderr).targets}
    names = inputs.get("TARGETS", "").lower().split() or [name for name, one in known.items() if one.is_own]
    if not names or set(names) - known.keys():
        print(
            "error: There is no such target in images/.\nCheck `targets` and `working-directory`.",
            file=sys.stderr,
        )
        return api.InputError.exit_status
    summary: list[str] = []
    status = 0
    for name in names:
        summary.append(f"### tpuenv: `{name}`")
        try:
            _examine(known[name], inputs, summary)
        except api.TpuenvError as error:
            print(f"error: {error.message}\n{error.hint}", file=sys.stderr)
            summary += ["**Failed.**", _quoted(f"{error.message}\n{error.hint}")]
            status = max(status, error.exit_status)
        api.prune(areas=_NOT_WORTH_KEEPING, log=sys.stderr)
    api.status(output=output, log=sys.stderr)
    with open(inputs.get("GITHUB_STEP_SUMMARY") or os.devnull, "a", encoding="utf-8") as stream:
        stream.write("\n\n".join([*summary, ""]))
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), os.environ))
