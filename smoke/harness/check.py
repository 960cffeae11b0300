"""What a check is, and what its test function works with."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import pytest

from ..judging import causes, judge
from ..model.machine import Machine
from ..model.report import Evidence, Level, Mode, NotPassed, Result
from ..model.spec import Spec
from . import environment, probing, process
from .forkserver import ForkServers

# jax gives up on its workers by itself, and needs these seconds past the deadline to say so.
_JOIN_GRACE_SECONDS = 20
_BUSY_PAUSES = (2, 8)
#: On a slice, every other check on the TPU needs this one.
JOINING = "multi-host:jax"


@dataclass(frozen=True)
class Check:
    name: str
    #: What the test function is to examine, where one function serves several checks.
    subjects: tuple[str, ...] = ()
    #: Checks that must pass first, where they are part of the run.
    needs: tuple[str, ...] = ()
    #: The framework whose devices the check uses. On a machine with a TPU these are the TPU's, and
    #: the runner then starts the check together with the slice's other hosts.
    framework: str | None = None
    #: A key of the spec's deadlines.
    deadline: str = "step"
    #: The level that the check is evidence for when it does not run on a TPU.
    level: Level = "simulated"
    #: The framework whose libtpu the check loads as a compiler, with no chip. See `compiled`.
    compiler: str | None = None
    #: Checks that share one thing, such as the TPU, run one at a time and in order.
    shares: str = ""
    #: No other check runs beside this one.
    alone: bool = False
    #: The framework whose import the check shares with others. On a real TPU, each imports for itself.
    forks: str = ""
    #: The check is that import, and leaves a fork server for the others.
    serves: bool = False


def planned_by(plan: Callable[[Spec], Iterable[Check]]) -> pytest.MarkDecorator:
    """Run the test once for each check that `plan` finds for the image."""
    return pytest.mark.planned_by(plan=plan)


class Busy(NotPassed):
    """Another process holds the TPU, which says nothing about the image."""


@dataclass(frozen=True)
class Trial:
    """One check while it runs. It is a test function's only argument."""

    check: Check
    spec: Spec
    mode: Mode
    machine: Machine
    result: Result
    state: process.RunState
    servers: ForkServers
    #: Says why the machine's slice may not be the spec's accelerator. It is None if that is certain.
    doubt: causes.Doubt | None = None

    @property
    def on_tpu(self) -> bool:
        return self.result.level == "hardware"

    @property
    def devices(self) -> judge.Devices:
        assert self.check.framework, f"{self.check.name} uses no devices"
        found = judge.expected_devices(self.spec.accelerator, self.check.framework, self.mode)
        if self.check.deadline == "join":
            # In a check that the workers join, the simulated devices are shared out among them.
            return replace(found, local_count=self.spec.accelerator.jax_local_device_count)
        return found

    def probe(self, name: str, /, **arguments: Any) -> Evidence:
        """Return what the probe measured, or end the check with the reason that it couldn't."""
        # The driver may take seconds to free the chips after a process has ended, our last probe included.
        # The workers of a slice can only join together, so one of them can't retry alone.
        pauses = () if self.check.deadline == "join" else _BUSY_PAUSES
        for pause in pauses:
            with contextlib.suppress(Busy):
                return self._probe_once(name, arguments)
            time.sleep(pause)
        return self._probe_once(name, arguments)

    def _probe_once(self, name: str, arguments: dict[str, Any]) -> Evidence:
        env, deadlines = self._environment(), self.spec.deadlines
        deadline, compile_deadline = deadlines[self.check.deadline], None
        if self.check.deadline in ("step", "compile"):
            deadline, compile_deadline = deadlines["step"], deadlines["compile"]
        elif self.check.deadline == "join":
            deadline += _JOIN_GRACE_SECONDS
        may_fork = self.spec.has_virtual_chips or not self.on_tpu
        sharing = probing.Sharing(self.servers, self.check.forks if may_fork else "", self.check.serves)
        outcome = probing.run(name, arguments, env, deadline, compile_deadline, self.state, sharing)
        if outcome.notes.get("forked"):
            self.result.evidence["forked"] = True
        failure = outcome.failure()
        if failure and self.check.compiler:
            failure = causes.explain(failure, outcome.notes, self.spec, self.check.compiler)
        if failure and self.spec.peers and outcome.notes.get("joined") is False:
            raise causes.not_joined(failure, self.spec.peers, deadlines["join"])
        if self.on_tpu and outcome.notes.get("platform") != "tpu":
            self._explain(outcome, env, failure)
        if failure:
            raise failure
        measured: Evidence = outcome.notes["result"]
        # The gradients are hundreds of numbers; their error against the reference is the evidence.
        self.result.evidence.update({key: value for key, value in measured.items() if key != "gradients"})
        if self.on_tpu:
            self._require_expected_slice(measured)
        return measured

    def _require_expected_slice(self, measured: Evidence) -> None:
        """Gives no verdict if this host's devices are right, and the slice isn't what we took it for."""
        expected = self.devices
        if not expected.confirmed or measured.get("local_count") != expected.local_count:
            return
        count = measured.get("count", expected.count)
        # An image can lose the other hosts of a known slice, but it can't add any.
        if count > expected.count or (count < expected.count and self.doubt):
            message = f"Found {count} devices, and a {self.spec.accelerator.name} has {expected.count}."
            raise causes.other_slice(
                message, self.doubt or causes.Doubt("The slice has more hosts than it declares.")
            )

    def passed(self, message: str, **evidence: Any) -> None:
        """Records a pass. A test that returns without calling this has failed."""
        self.result.status = "passed"
        self.result.message = message
        self.result.evidence.update(evidence)

    def _environment(self) -> dict[str, str]:
        if compiler := self.check.compiler:
            # torch_xla traces on devices of its own, whose number becomes part of the shardings.
            count = judge.expected_devices(self.spec.accelerator, compiler, "simulated").count
            return environment.compiling(os.environ, self.spec.accelerator, count)
        framework = self.check.framework
        if self.check.forks and not self.on_tpu:
            # A fork has its server's variables, so each of these checks gets those of the device checks.
            if self.spec.has_virtual_chips:
                return environment.hardware(os.environ)
            devices = judge.expected_devices(self.spec.accelerator, self.check.forks, "simulated")
            return environment.simulated(os.environ, self.spec.accelerator, devices.local_count)
        if not (framework and self.on_tpu):
            return environment.simulated(
                os.environ, self.spec.accelerator, self.devices.local_count if framework else 1
            )
        # Without device nodes libtpu can only fail, and may first wait minutes for a metadata server.
        if not self.machine.nodes():
            raise NotPassed(causes.NO_NODES)
        if self.spec.runtimes.get(framework, "") is None and not os.environ.get("TPU_LIBRARY_PATH"):
            raise NotPassed(f"This image lacks the libtpu for {framework}, so it cannot use the TPU.")
        judge.chips(self.machine.chips(), self.spec.accelerator)
        return environment.hardware(os.environ)

    def _explain(self, outcome: probing.Outcome, env: dict[str, str], failure: NotPassed | None) -> None:
        evidence = failure.evidence if failure else {"output": outcome.exit.output}
        error = outcome.notes.get("error", "")
        everything = f"{error}\n{outcome.exit.output}"
        # An exception says why the probe failed, and a log line beside it may be mere noise.
        if cause := causes.busy(
            error or everything, outcome.exit.pid, self.machine.holders(self.machine.nodes())
        ):
            raise Busy(cause, "skipped", **evidence)
        if cause := causes.misconfigured(f"{outcome.notes.get('traceback', '')}\n{everything}", env):
            raise NotPassed(cause, failure.status if failure else "failed", **evidence)
        is_starting = outcome.notes.get("doing", "").endswith("'s runtime")
        # With no addresses there is no roll call, so a missing host may be behind any hang.
        has_no_roll_call = self.spec.peers and not self.spec.peers.coordinator
        if failure and failure.status == "hung" and (is_starting or has_no_roll_call):
            raise causes.never_started(failure, self.spec.peers, self.doubt, outcome.deadline)
