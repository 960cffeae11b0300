"""One job on every worker of a slice, over connections that may drop at any step."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tpuenv._internal.run.gcloud import SSH_FAILURE, Slice
from tpuenv._internal.run.relay import Relay
from tpuenv._internal.run.scripts import NAME_TAKEN, ROOTLESS, Scripts
from tpuenv._internal.run.signals import passing_signals
from tpuenv._internal.utils import parallel, process, ui
from tpuenv._internal.utils.process import Outcome
from tpuenv.errors import InputError, OutsideError

PAUSES: tuple[float, ...] = (1, 2, 4, 8, 15, 30, 60)
"""These are the seconds to wait before each new attempt to connect."""
_STEP_RETRIES = 3
_STEADY = 600
"""A connection that lasted this many seconds was a good one, even if the job printed nothing."""
_NOT_FOUND = 127
_Runner = Callable[[Sequence[str]], Outcome]


def _quietly(command: Sequence[str]) -> Outcome:
    """Runs a command and shows nothing, so that it works even when the terminal has been lost."""
    done = process.run(command, check=False)
    return Outcome(done.returncode, done.stdout, done.stderr)


@dataclass(frozen=True)
class Remote:
    workers: Slice
    scripts: Scripts

    @property
    def follow_line(self) -> str:
        return self.workers.line(self.scripts.docker("logs", "--follow", self.scripts.name))

    @property
    def stop_line(self) -> str:
        return self.workers.line(self.scripts.docker("stop", self.scripts.name))

    def prepare(self, image: str, script: str) -> None:
        ui.say(f"Pulling {image} on every worker of {self.workers.name}")
        first, *others = self.workers.connections()
        # A first connection makes an SSH key and adds it to the project, which two at once would both do.
        failure = _step(first, "true", process.watch) if others else Outcome()
        if not failure.status:
            failure = self._everywhere(script, process.watch)
        if failure.status == NAME_TAKEN:
            raise InputError(
                f"A worker already has a container named {self.scripts.name}, so nothing was started.",
                "Choose another --name, or `docker rm` that container.",
            )
        if failure.status == ROOTLESS:
            raise OutsideError(
                "A worker's Docker is rootless, and so off the slice's network. Nothing was started.",
                "Add --sudo, to use root's Docker.",
            )
        if failure.status:
            raise OutsideError(
                f"Not every worker has the image, so nothing was started:\n{process.tail(failure.stderr, 5)}",
                self._advice(failure),
            )

    def _advice(self, failure: Outcome) -> str:
        if failure.status == SSH_FAILURE or b"Could not SSH" in failure.stderr:
            if self.workers.iap:
                return "IAP needs a firewall rule for port 22, and the role IAP-secured Tunnel User."
            return "SSH didn't get through. A VM with no public address needs --tunnel-through-iap."
        if failure.status == _NOT_FOUND:
            return "Install Docker on every worker."
        advice = "Each needs a login to the registry, and Docker: add --sudo if its socket is refused."
        if self.workers.iap and self.workers.kind == "tpu-vm":
            return f"IAP needs `gcloud components install alpha` here. {advice}"
        return advice

    def start(self, script: str) -> None:
        """Starts the job on all workers or on none, since those that started would wait for the rest."""
        try:
            failure = self._everywhere(script)
        except BaseException:
            self._undo()
            raise
        if failure.status:
            self._undo()
            raise OutsideError(
                f"The job didn't start on every worker:\n{process.tail(failure.stderr, 5)}",
                "Check that each has the folders that it mounts; --dry-run shows the line.",
            )

    def _undo(self) -> None:
        ui.say("Stopping the job where it has started")
        if self._everywhere(self.scripts.undo()).status:
            ui.warn(f"the job may still run on some workers. To stop it: {self.stop_line}")

    def wait(self, stdout: int) -> int:
        """Shows the job's output until it ends, and gives the first status that isn't 0."""
        connections = self.workers.connections()

        def follow_all() -> list[int]:
            return parallel.each(lambda one: self._follow(one, stdout), connections, len(connections))

        with passing_signals(self._signal):
            statuses = parallel.abandonable(follow_all)
        if self._everywhere(self.scripts.remove()).status:
            ui.warn(f"not every worker has removed {self.scripts.name}. If it still runs: {self.stop_line}")
        return next(filter(None, statuses), 0)

    def _signal(self, name: str) -> bool:
        if self._everywhere(self.scripts.signal(name)).status:
            raise self._left_running(f"SIG{name} didn't reach every worker")
        return True

    def _follow(self, connection: Slice, stdout: int) -> int:
        relay = Relay(self.scripts.run_id, stdout)
        pauses = list(PAUSES)
        while True:
            began, lines = time.monotonic(), relay.new_lines
            status = relay.run(connection.ssh(self.scripts.follow()))
            if status == 0:
                return 0
            if relay.out.is_gone:
                raise self._left_running("A worker has lost the job's container")
            # gcloud's own failures have statuses too, so only one that a worker reports is the job's.
            if status != SSH_FAILURE and any(relay.out.statuses):
                return next(filter(None, relay.out.statuses))
            if relay.new_lines > lines or time.monotonic() - began > _STEADY:
                pauses = list(PAUSES)
            if not pauses:
                raise self._left_running(f"{connection.name} can't be reached, and may have been preempted")
            ui.say(f"The connection to {connection.name} dropped. Connecting again")
            parallel.sleep(pauses.pop(0))

    def _left_running(self, reason: str) -> OutsideError:
        return OutsideError(
            f"{reason}. The job {self.scripts.name} may still be running.",
            f"Its output: {self.follow_line}\nTo stop it: {self.stop_line}",
        )

    def _everywhere(self, script: str, run: _Runner = _quietly) -> Outcome:
        """Runs a script on every worker. Gives the first failure, if there is one."""
        connections = self.workers.connections()
        outcomes = parallel.each(lambda one: _step(one, script, run), connections, len(connections))
        return next((outcome for outcome in outcomes if outcome.status), Outcome())


def _step(connection: Slice, script: str, run: _Runner) -> Outcome:
    # For the Cloud TPU API, gcloud itself tries ten times.
    retries = 0 if connection.kind == "tpu-vm" else _STEP_RETRIES
    outcome = run(connection.ssh(script))
    for pause in PAUSES[:retries]:
        if outcome.status != SSH_FAILURE:
            break
        parallel.sleep(pause)
        outcome = run(connection.ssh(script))
    return outcome
