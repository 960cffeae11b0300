"""What is worth telling the user once, and would be noise in front of every job."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field

from tpuenv._internal.utils import places, ui


@dataclass
class Notices:
    """Says each text in the first run that has it. With no `subject`, it says all of them every time."""

    subject: str = ""
    """This names the project and the target."""
    warnings: list[str] = field(default_factory=list)
    """These are the call's warnings. They get a warning that isn't said again, too."""
    given: list[str] = field(default_factory=list)
    """Every warning that came through here."""

    def say(self, message: str) -> None:
        if self._is_new(message):
            ui.say(message)

    def warn(self, message: str, about: str = "") -> None:
        """The warning is said again for each new `about`."""
        self.given.append(message)
        if self._is_new(message + about):
            ui.warn(message)
        else:
            self.warnings.append(message)

    def _is_new(self, message: str) -> bool:
        if not self.subject:
            return True
        # Machines may share a home, and what holds on one needn't hold on another.
        name = hashlib.sha256(ascii([os.uname().nodename, self.subject, message]).encode()).hexdigest()
        mark = places.home() / "notices" / name
        if os.path.exists(mark):
            return False
        # What nobody could see hasn't been said.
        if ui.stream():
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()
        return True
