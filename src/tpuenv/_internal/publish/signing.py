"""Signatures, made and checked by cosign 3. With a key file, it reaches no server."""

import base64
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tpuenv._internal.network.settings import Settings
from tpuenv._internal.utils import process
from tpuenv.errors import InputError, OutsideError, UnreachableError

GITHUB = "https://token.actions.githubusercontent.com"
# With no services and no authorities named, cosign asks no transparency log and fetches no trust root.
_NO_SERVICES = '{"mediaType": "application/vnd.dev.sigstore.signingconfig.v0.2+json"}'
_NO_AUTHORITIES = '{"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}'


@dataclass(frozen=True)
class Signer:
    """A signer is a key, as a file or any URL that cosign takes, or else a Sigstore identity."""

    key: str = ""
    identity: str = ""
    issuer: str = GITHUB

    def __str__(self) -> str:
        return f"the key {self.key}" if self.key else self.identity

    def check(self, settings: Settings) -> None:
        """Fails early on what would otherwise fail after the upload."""
        if self.key and "://" not in self.key:
            if not Path(self.key).is_file():
                raise InputError(f"There is no key {self.key}.", "`cosign generate-key-pair` makes one.")
        elif settings.index_only and not self.key.startswith("env://"):
            raise UnreachableError(
                "TPUENV_INDEX_ONLY forbids connecting to Sigstore or a key service.", "Use a key file."
            )
        if not shutil.which("cosign"):
            raise OutsideError("Signatures need cosign, which is not installed.", "Install cosign 3.")

    def sign(self, content: bytes) -> bytes:
        with _folder(content=content) as folder:
            command = ["cosign", "sign-blob", "--yes", f"--bundle={folder}/bundle"]
            if self.key:
                command += [f"--signing-config={folder}/services", *self._key_flags(folder)]
            try:
                process.run([*command, folder / "content"])
            except OutsideError as error:
                hint = "It takes cosign 3, the private key, and that key's password in COSIGN_PASSWORD."
                raise OutsideError(error.message, hint) from None
            return (folder / "bundle").read_bytes()

    def why_invalid(self, content: bytes, bundle: bytes) -> str:
        """Says why the bundle is not this signer's signature of `content`. It is empty if it is."""
        with _folder(content=content, bundle=bundle) as folder:
            command = ["cosign", "verify-blob", f"--bundle={folder}/bundle"]
            if self.key:
                command += ["--insecure-ignore-tlog", *self._key_flags(folder)]
            else:
                command += [f"--certificate-identity={self.identity}"]
                command += [f"--certificate-oidc-issuer={self.issuer}"]
            done = process.run([*command, folder / "content"], check=False)
        if done.returncode == 0:
            return ""
        last_line = process.tail(done.stderr, 1).removeprefix("error during command execution: ")
        return last_line or "cosign refused it"

    def _key_flags(self, folder: Path) -> list[str]:
        return [f"--key={self.key}", f"--trusted-root={folder}/authorities"]


def to_sign_with(key: str | None, keyless: bool) -> Signer | None:
    """Gives the signer that these options ask for, once it is known to be usable."""
    if key is None and not keyless:
        return None
    if key == "":
        raise InputError("--key is empty.", "Name the key, or drop the option.")
    if key and keyless:
        raise InputError("--key and --keyless are two ways to sign.", "Choose one.")
    signer = Signer(key or "")
    signer.check(Settings())
    return signer


def to_trust(key: str | None, identity: str | None, issuer: str | None) -> Signer | None:
    """Gives the signer whose signature these options require, once it is known to be usable."""
    if key is None and identity is None and issuer is None:
        return None
    if not (key or identity):
        raise InputError(
            "No key or identity is named to check the signature with.", "Give --key or --identity."
        )
    if key and identity:
        raise InputError("--key and --identity are two ways to check a signature.", "Choose one.")
    signer = Signer(key or "", identity or "", issuer or GITHUB)
    signer.check(Settings())
    return signer


@contextmanager
def _folder(**contents: bytes) -> Iterator[Path]:
    fixed = {"services": _NO_SERVICES.encode(), "authorities": _NO_AUTHORITIES.encode()}
    with tempfile.TemporaryDirectory(prefix="tpuenv-") as name:
        for filename, content in (fixed | contents).items():
            Path(name, filename).write_bytes(content)
        yield Path(name)


def covers(content: bytes, bundle: bytes) -> bool:
    """Says whether the bundle is about these bytes at all. That needs no key, and doesn't say who signed."""
    try:
        claimed = msgspec.json.decode(bundle)["messageSignature"]["messageDigest"]
        algorithm = claimed["algorithm"].lower().replace("sha2_", "sha")
        actual: bytes = hashlib.new(algorithm, content).digest()
        return base64.b64decode(claimed["digest"]) == actual
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
