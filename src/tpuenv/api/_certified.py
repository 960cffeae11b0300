"""What the results of `certify` and `verify` share."""

from dataclasses import dataclass

from tpuenv._internal.model.certificate import Certificate, Check, Level
from tpuenv.api._call import Result


@dataclass(frozen=True, kw_only=True)
class Certified(Result):
    """A result that is about one certificate."""

    certificate: Certificate

    @property
    def name(self) -> str:
        return self.certificate.name

    @property
    def digest(self) -> str:
        return self.certificate.digest

    @property
    def level(self) -> Level:
        return self.certificate.level

    @property
    def accelerator(self) -> str:
        return self.certificate.predicate.accelerator

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.certificate.predicate.checks
