"""An image's name, as Docker reads it."""

import re
from dataclasses import dataclass, replace

from tpuenv._internal.utils.logins import redact
from tpuenv.errors import InputError

MAX_LENGTH = 512
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"(?:[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?|\[[0-9a-fA-F:]+\])(?::\d{1,5})?"
_REST = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?(?:@(?P<digest>sha256:[0-9a-f]{{64}}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    host: str
    repository: str
    tag: str = ""
    digest: str = ""

    def tagged(self, tag: str) -> "Reference":
        return replace(self, tag=tag, digest="")

    def pinned(self, digest: str) -> "Reference":
        return replace(self, tag="", digest=digest)

    @property
    def version(self) -> str:
        return self.digest or self.tag or "latest"

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.host}/{self.repository}{tag}{digest}"


def parse(text: str) -> Reference:
    host, slash, rest = text.strip().partition("/")
    if not (slash and ("." in host or ":" in host or host == "localhost")):
        host, rest = "docker.io", text.strip()
    found = None
    if len(text) <= MAX_LENGTH and re.fullmatch(_HOST, host):
        found = _REST.fullmatch(rest)
    if not found:
        raise InputError(
            f"{redact(text[:MAX_LENGTH])!r} is not an image reference.",
            "Write it like ghcr.io/you/tpuenv:colab: no https://, and the repository in lower case.",
        )
    repository = found["repository"]
    if (host := host.lower()) in ("index.docker.io", "registry-1.docker.io"):
        host = "docker.io"
    if host == "docker.io" and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(host, repository, found["tag"] or "", found["digest"] or "")
