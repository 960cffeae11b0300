"""Answers a registry's challenge with Docker's stored credentials and credential helpers."""

import base64
from functools import partial
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from requests.utils import parse_dict_header

from tpuenv._internal.network.http import TIMEOUT, Http, followed, is_loopback
from tpuenv._internal.network.settings import Service
from tpuenv._internal.registry import refusals
from tpuenv.errors import OutsideError

_Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]*\Z")]
"""A token goes into a header, so it may hold only visible ASCII."""


class _Grant(msgspec.Struct):
    token: _Token | None = None
    access_token: _Token | None = None


def _stored_login(host: str) -> tuple[str, str, str]:
    """Gives the user, the password and the refresh token. What Docker hasn't stored is empty."""
    from docker import auth
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException

    try:
        found = auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, StoreError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OutsideError(
            f"Docker's credentials for {host} can't be read: {error}",
            "Check ~/.docker/config.json, and the credential helper that it names.",
        ) from None
    plain = {key.lower(): value for key, value in found.items()}
    return plain.get("username") or "", plain.get("password") or "", plain.get("identitytoken") or ""


def answer(challenge: str, host: str, scope: str, http: Http, service: Service) -> str:
    """Gives the Authorization header to try next. It is empty when we have nothing to offer."""
    scheme, _, rest = challenge.partition(" ")
    user, password, refresh_token = _stored_login(host)
    if scheme.lower() != "bearer":
        if not user:
            return ""
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    fields = parse_dict_header(rest)  # type: ignore[no-untyped-call]
    realm = followed(f"//{host}", fields.get("realm") or "")
    if urlsplit(realm).scheme != "https" and not (is_loopback(realm) and is_loopback(f"//{host}")):
        raise OutsideError(
            f"{host} asks for a login at {realm!r}, which is not HTTPS.", "Check the registry."
        )
    http.permit(realm, service)
    query = {"service": fields.get("service") or "", "scope": scope}
    ask = partial(
        http.cookieless.request,
        url=realm,
        timeout=TIMEOUT,
        verify=service.authority or True,
        allow_redirects=False,
    )
    if refresh_token:
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "tpuenv"}
        response = ask("POST", data=query | form)
    else:
        response = ask("GET", params=query, auth=(user, password) if user else None)
    if not response.ok:
        if response.status_code in (400, 401, 403) and not refusals.is_rate_limit(response, response.text):
            return ""
        raise refusals.failure(f"The login service of {host}", host, response)
    try:
        grant = msgspec.json.decode(response.content, type=_Grant)
    except (msgspec.DecodeError, RecursionError):
        grant = _Grant()
    if not (token := grant.token or grant.access_token):
        raise OutsideError(f"The login service of {host} sent no token.", "Check the registry and the proxy.")
    return f"Bearer {token}"
