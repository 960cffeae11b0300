"""What an upgrade reports of the pins that it didn't move."""

import msgspec


class Held(msgspec.Struct, frozen=True):
    """A package that stays below its newest release, and why."""

    name: str
    version: str | None
    newest: str | None
    why: str
