"""What the workers of a slice run in their shells.

gcloud runs a command again when its connection drops, whether or not the command had ended. So each of
these scripts does no harm a second time. The job belongs to Docker and not to the connection, and its
container stays until we have heard how it ended.
"""

import secrets
from dataclasses import dataclass, field

from tpuenv._internal.engines.base import OWN_FAILURE
from tpuenv._internal.engines.driver import Docker
from tpuenv._internal.model.machine import Tpu
from tpuenv._internal.run import container, host, storage
from tpuenv._internal.run.host import Host
from tpuenv._internal.run.job import Job

NAME_TAKEN = 98
"""A worker exits with this status if it has another container of the job's name."""
ROOTLESS = 97
"""A worker exits with this status if its Docker is rootless, and so can't give a job the host's network."""


def _one_at_a_time(script: str) -> str:
    """Makes a script wait for an earlier one, which may outlive its connection."""
    return f"(flock 9; {script}) 9<{host.shell([host.worker().xla])}"


@dataclass(frozen=True)
class Scripts:
    driver: Docker
    name: str
    """This names the container. An earlier job may have had the name too, so `run_id` tells them apart."""
    run_id: str = field(default_factory=lambda: secrets.token_hex(6))

    @property
    def label(self) -> str:
        return f"tpuenv.run={self.run_id}"

    def docker(self, *arguments: str) -> str:
        return host.shell(self.driver.command(*arguments))

    def _ours(self, *filters: str) -> str:
        """Prints the id of this run's container, if there is one."""
        return self.docker("ps", "--all", "--quiet", f"--filter=label={self.label}", *filters)

    def prepare(self, job: Job, worker: Host) -> str:
        """Pulls the image, as a step of its own: a worker that starts while others pull would time out."""
        same_name = self.docker("ps", "--all", "--quiet", f"--filter=name=^{self.name}$")
        refuse = f"echo A container is already named {self.name}. >&2; exit {NAME_TAKEN}"
        steps = [storage.prepare_script(job, worker), self.docker("pull", "--quiet", job.image)]
        if fill_usr := container.fill_usr_command(self.driver, job):
            steps.append(host.shell(fill_usr))
        options = self.docker("info", "--format={{.SecurityOptions}}")
        return (
            f'if [ -n "$({same_name})" ]; then {refuse}; fi; '
            f"if {options} | grep -q name=rootless; then echo Docker is rootless. >&2; exit {ROOTLESS}; fi; "
            + " && ".join(steps)
        )

    def forget(self) -> str:
        """Removes the container if it has ended, so that printed lines can start the job anew."""
        return self.docker("container", "prune", "--force", f"--filter=label={self.label}") + " >/dev/null"

    def start(self, job: Job, worker: Host, tpu: Tpu) -> str:
        wanted = container.describe(job, worker, tpu)
        docker_run = container.command(self.driver, job, worker, wanted, f"--label={self.label}")
        choose_user = "" if job.root else f"{host.CHOOSE_USER}; "
        # `docker run` creates a container and then starts it, and may have been cut off in between.
        return _one_at_a_time(
            f"{choose_user}made=$({self._ours()}) || exit {OWN_FAILURE}; "
            f'if [ -z "$made" ]; then {host.shell(docker_run)}; '
            f'elif [ -n "$({self._ours("--filter=status=created")})" ]; '
            f"then {self.docker('start', self.name)}; fi >/dev/null"
        )

    def watch(self) -> str:
        """Shows the job's output from its start, and exits with its status."""
        show, wait = self.docker("logs", "--follow", self.name), self.docker("wait", self.name)
        return f'{show} && status=$({wait}) && exit "$status"'

    def follow(self) -> str:
        """Does what `watch` does, but prints the numbered records that `relay.py` reads."""
        number = f'grep --text --line-buffered -Hn --label="{self.run_id}:$id" ""'
        show, wait = self.docker("logs", "--follow", self.name), self.docker("wait", self.name)
        return (
            f"id=$({self._ours()}); "
            # Standard output goes around the inner pipe, so that each stream is numbered by itself.
            f"{{ {show} 2>&1 >&3 | {number} >&2; }} 3>&1 | {number}; "
            f"status=$({wait}) || {{ echo {self.run_id}:gone:0:; exit {OWN_FAILURE}; }}; "
            f'echo "{self.run_id}:ended:$((status)):"; '
            # gcloud would take a status of 255 for a dropped connection.
            "exit $((status == 255 ? 254 : status))"
        )

    def signal(self, name: str) -> str:
        """Signals the job. It succeeds too on a worker where the job has already ended."""
        kill = self.docker("kill", f"--signal={name}", self.name)
        return f'{kill} >/dev/null || [ -z "$({self._ours("--filter=status=running")})" ]'

    def remove(self) -> str:
        """Removes the container, but not its named volumes. It fails where the job still runs."""
        return f'[ -z "$({self._ours()})" ] || {self.docker("rm", "--volumes", self.name)} >/dev/null'

    def undo(self) -> str:
        stop = f'[ -z "$({self._ours()})" ] || {self.docker("stop", self.name)} >/dev/null'
        return _one_at_a_time(f"{stop}; {self.remove()}")
