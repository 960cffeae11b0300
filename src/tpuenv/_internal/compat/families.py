"""The packages that are released together, and so must move together."""

from tpuenv._internal.compat.releases import LIBTPUS

JAX = frozenset({"jax", "jaxlib"})
TORCH = frozenset({"torch", "torch-xla", "torchvision", "torchaudio"})
FAMILIES = (JAX, TORCH)


def framework_of(package: str) -> str | None:
    """Names the framework whose release decides this package's, if one does."""
    if package in JAX:
        return "jax"
    return "torch-xla" if package in TORCH else None


def is_built_against(user: str, provider: str) -> bool:
    """Says whether `user` works only with the release of `provider` that it came out with."""
    if provider in LIBTPUS:
        return user in ("jax", "torch-xla")
    return (
        provider in ("jaxlib", "torch") and user != provider and framework_of(user) == framework_of(provider)
    )


def is_cuda(package: str) -> bool:
    return package.startswith(("nvidia-", "cuda-", "triton"))
