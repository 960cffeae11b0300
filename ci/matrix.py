"""The steps of the CI workflows. nox sessions call them, so each also runs on a developer's machine."""

import argparse
import datetime
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tpuenv import api

CERTIFICATES = Path("out/certificates")
BRANCH = "relock"
APPROVAL = "A workflow opened this, so its checks start only once someone with write access approves them."


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def own_targets() -> list[api.TargetInfo]:
    return [target for target in api.list_targets(log=sys.stderr).targets if target.is_own]


def announce(names: Sequence[str]) -> None:
    """Prints the names of targets, and passes them to the workflow's next job as its matrix."""
    print(json.dumps(names))
    if output := os.environ.get("GITHUB_OUTPUT"):
        with open(output, "a") as stream:
            stream.write(f"targets={json.dumps(names)}\n")


def changed() -> list[str]:
    names = [target.name for target in own_targets()]
    return [name for name in names if git("status", "--porcelain", "--", f"lockfiles/{name}")]


def list_targets(_: argparse.Namespace) -> None:
    announce([target.name for target in own_targets()])


def _report(result: api.CertifyResult) -> None:
    """Prints what broke and the level, and ends the step unless that is the required one."""
    for check in result.checks:
        if check.broke:
            print(f"{check.name} {check.status}: {check.message}")
    for finding in result.findings:
        print(f"{finding.cause} Fix: {finding.fix}")
    print(f"{result.name} on {result.accelerator}: {result.level}\n{result.digest}")
    result.raise_if_failed()


def certify(options: argparse.Namespace) -> None:
    (lock,) = api.lock(options.target, check=True, log=sys.stderr).raise_if_failed().targets
    (target,) = [one for one in api.list_targets().targets if one.name == lock.name]
    image = api.build(target.name, log=sys.stderr)
    # A runner's disk can't hold the downloads, the layers and the unpacked image all at once.
    api.prune(areas=["files", "bytecode", "trees"], log=sys.stderr)
    result = api.certify(
        image.name,
        engine="sandbox",
        simulate=True,
        require="simulated" if image.no_tpu else target.level_without_tpu,
        output=CERTIFICATES / f"{image.name}.json",
        log=sys.stderr,
    )
    _report(result)
    if options.repository:
        published = api.publish(
            image.name, options.repository.lower(), keyless=options.keyless, log=sys.stderr
        )
        print(f"Published as {published.reference} and {published.dated_reference}")


def on_tpu(options: argparse.Namespace) -> None:
    result = api.certify(
        f"{options.repository.lower()}:{options.target}",
        require="hardware",
        output=CERTIFICATES / "hardware.json",
        attach=True,
        keyless=options.keyless,
        log=sys.stderr,
    )
    _report(result)


def _packages(manifest: bytes) -> list[object]:
    pins = json.loads(manifest)
    return [pins["wheels"], pins["conda"]]


def _upgrade(name: str, today: datetime.date) -> None:
    """Moves a lock to today's newest set that certifies, unless its date is all that would change."""
    folder = Path("lockfiles", name)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    try:
        api.lock(name, upgrade=True, certify=True, as_of=today, log=sys.stderr)
    except api.FaultError as error:
        # One target that can't move must not hold back the others.
        print(f"{name} stays as it is: {error.message}", file=sys.stderr)
    # A runner's disk can't hold the images of several targets.
    api.prune(areas=["blobs", "trees"], log=sys.stderr)
    if _packages(before["manifest.json"]) == _packages((folder / "manifest.json").read_bytes()):
        for filename, content in before.items():
            (folder / filename).write_bytes(content)


def relock(_: argparse.Namespace) -> None:
    today = datetime.datetime.now(datetime.timezone.utc).date()
    api.lock(upgrade_os=True, log=sys.stderr)
    # The other targets are snapshots of a platform, and keep their dates.
    for target in own_targets():
        if target.follows_index:
            _upgrade(target.name, today)
    # A runtime that can't be had only leaves its target as the -no-tpu variant.
    if unfetched := api.lock(fetch_runtimes=True, log=sys.stderr).error:
        print(unfetched.message, file=sys.stderr)
    api.lock(check=True, log=sys.stderr).raise_if_failed()
    # The examples extend these targets, so their locks must follow.
    for images in Path().glob("examples/*/images"):
        api.lock(project=images.parent, log=sys.stderr)
    announce(changed())


def propose(_: argparse.Namespace) -> None:
    """Opens or updates a pull request, if every changed lock has a passing certificate."""
    if not (names := changed()):
        print("No lock changed.")
        return
    CERTIFICATES.mkdir(parents=True, exist_ok=True)
    targets = [one for one in api.status(CERTIFICATES, log=sys.stderr).targets if one.name in names]
    if unproven := [f"{one.name} is {one.state}" for one in targets if not one.passes]:
        sys.exit(f"Nothing is proposed: {', '.join(unproven)}.")
    title = "Relock the targets"
    body = "\n".join(f"- {one.image}: {one.state}" for one in targets)
    git("switch", "--force-create", BRANCH)
    git("add", "--", ":(glob)**/lockfiles/**")
    git("commit", "--message", title, "--message", body)
    git("push", "--force", "origin", BRANCH)
    query = ["gh", "pr", "list", f"--head={BRANCH}", "--json=number", "--jq=.[].number"]
    number = subprocess.run(query, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    action = ["edit", number] if number else ["create", f"--head={BRANCH}"]
    subprocess.run(["gh", "pr", *action, f"--title={title}", f"--body={body}\n\n{APPROVAL}"], check=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.matrix", description=__doc__)
    steps = parser.add_subparsers(required=True)
    for name, step in {"list": list_targets, "relock": relock, "propose": propose}.items():
        steps.add_parser(name).set_defaults(step=step)
    for name, run in {"certify": certify, "on-tpu": on_tpu}.items():
        own = steps.add_parser(name)
        own.add_argument("target")
        own.add_argument("--repository", required=run is on_tpu, help="publish there what passed")
        own.add_argument("--keyless", action="store_true", help="sign with the job's identity")
        own.set_defaults(step=run)
    options = parser.parse_args(argv)
    try:
        options.step(options)
    except api.TpuenvError as error:
        print(f"error: {error.message}\n{error.hint}", file=sys.stderr)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
