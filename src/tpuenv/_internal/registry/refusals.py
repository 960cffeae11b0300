"""What a registry's error means: whether it is worth a retry, and what to do if it isn't."""

from contextlib import suppress

import msgspec
import requests

from tpuenv._internal.network.http import TRANSIENT, Passing
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import UnreachableError

_MAX_BODY = 1 << 16
_MAX_QUOTE = 400
_HINTS = {
    "pull rate limit": "Run `docker login {host}` for a higher limit, or wait some hours.",
    "immutab": "In the repository's settings, let the target's own tag and `sha256-*` move.",
    "quota": "Delete old images there, or raise the quota.",
    "projectpolicyviolation": "A policy of this Harbor project forbids reading the image. Ask its owner.",
    "write_package": "A personal token needs write:packages. For a workflow, add its repository under "
    '"Manage Actions access" in the package\'s settings.',
    "name_unknown": "Create the repository first: this registry doesn't make one on a push.",
}
"""Each hint goes with an answer that holds its key, in lower case."""


class Refusal(UnreachableError):
    """The registry has answered, and would answer the same again."""

    def __init__(self, message: str, hint: str = "", status: int = 0) -> None:
        super().__init__(message, hint)
        self.status = status


class _Error(msgspec.Struct):
    message: str | None = None
    detail: object = None


class _Errors(msgspec.Struct):
    errors: list[_Error]


def is_rate_limit(response: requests.Response, body: str) -> bool:
    """ghcr.io reports GitHub's secondary rate limit as a 403, which only its text tells from a denial."""
    said = body.lower()
    has_signs = "Retry-After" in response.headers or "rate limit" in said or "toomanyrequests" in said
    return response.status_code == 429 or (response.status_code == 403 and has_signs)


def failure(who: str, host: str, response: requests.Response) -> Passing | Refusal:
    with response:
        body = next(response.iter_content(_MAX_BODY), b"").decode(errors="replace")
    status = response.status_code
    answer = f"HTTP {status} {response.reason}"
    if reasons := _reasons(body):
        answer += f" ({redact(reasons)[:_MAX_QUOTE]!r})"
    is_limit = is_rate_limit(response, body)
    # Docker Hub counts pulls over hours, so waiting is no use.
    if (is_limit or status in TRANSIENT) and "pull rate limit" not in body:
        return Passing(answer, response, is_limit=is_limit)
    return Refusal(f"{who} answered {answer}.", _hint(status, body).format(host=host), status)


def _reasons(body: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        errors = msgspec.json.decode(body, type=_Errors).errors
        return "; ".join(": ".join(str(x) for x in (error.message, error.detail) if x) for error in errors)
    return "" if body.lstrip().startswith("<") else " ".join(body.split())


def _hint(status: int, body: str) -> str:
    for phrase, hint in _HINTS.items():
        if phrase in body.lower():
            return hint
    if status in (401, 403):
        return "Check the repository's name, and run `docker login {host}` with an account that may use it."
    if status == 413:
        return "Raise the limit on a request's size in the registry, or in the proxy before it."
    return "Check that the repository exists, and that the registry takes OCI images."
