"""The rule that a check takes the TPU only together with the slice's other hosts."""

from __future__ import annotations

from ..judging import causes
from ..model.spec import Spec
from .process import RunState
from .rendezvous import Meeting


class Hosts:
    """The other hosts. Where there are none, or their addresses are unknown, nobody is waited for."""

    def __init__(self, spec: Spec, state: RunState) -> None:
        self._peers, self._seconds = spec.peers, spec.deadlines["join"]
        # A host that is still connected is in some check, which its own deadlines will end.
        self._patience = 2 * sum(spec.deadlines.values()) + 60
        self._meeting = None
        if spec.peers and spec.peers.coordinator and spec.peers.worker is not None:
            self._meeting = Meeting(spec.peers.coordinator, spec.peers.workers, spec.peers.worker, state)

    def start(self, check: str, is_ready: bool) -> None:
        """Waits for the others. A host that skips the check calls this too, so that they don't wait."""
        if not (self._meeting and self._peers):
            return
        if never_came := self._meeting.join(self._seconds):
            if is_ready:
                raise causes.absent_workers(self._peers, self._seconds, never_came)
            return
        absent = self._meeting.roll_call(f"start {check}", is_ready, self._patience)
        if is_ready and absent:
            raise causes.dropped_out(check, absent)

    def finish(self, check: str, had_tpu: bool) -> list[int]:
        """Waits for the others, and lists those that left during the check or found their TPU busy."""
        return self._meeting.roll_call(f"finish {check}", had_tpu, self._patience) if self._meeting else []

    def close(self) -> None:
        if self._meeting:
            self._meeting.close()
