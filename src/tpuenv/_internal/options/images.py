"""The options of the commands that make, certify or publish an image or a prefix."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from tpuenv._internal.options.declaring import AnyPath, Option, Paths, Seconds
from tpuenv._internal.options.shared import (
    Building,
    Engine,
    InProject,
    Overwrite,
    PassingLevel,
    Signing,
    Trusting,
    output_path,
    resolved_path,
)

Required = Annotated[PassingLevel, Option("fail below this level")]


@dataclass(frozen=True)
class TargetOptions(Building):
    target: Annotated[str, Option("a name from `tpuenv list`")]


@dataclass(frozen=True, kw_only=True)
class BuildOptions(TargetOptions):
    output: Annotated[AnyPath | None, Option("also write an OCI layout there", metavar="DIR")] = None
    overwrite: Annotated[bool, Option("take the name from another tool's image in that layout")] = False
    push: Annotated[
        str | None, Option("push it, uncertified, under a tag of your own", metavar="REPOSITORY:TAG")
    ] = None
    load: Annotated[
        bool | None,
        Option("load it into Docker; the command does by default, if nothing else is asked", default=None),
    ] = False
    rebuild: Annotated[bool, Option("make every layer again from the downloads")] = False
    expect: Annotated[
        AnyPath | None,
        Option("rebuild, and compare with a certificate's file or digest", metavar="CERTIFICATE"),
    ] = None


@dataclass(frozen=True)
class CertifyOptions(Signing, Building):
    target: Annotated[str | None, Option("a name from `tpuenv list`, or a published image")] = None
    _: KW_ONLY
    prefix: Annotated[
        AnyPath | None, Option("certify what `install` put there", type=resolved_path, metavar="DIR")
    ] = None
    engine: Engine = None
    require: Required = "simulated"
    accelerator: Annotated[str | None, Option("default: the target's", metavar="TYPE")] = None
    simulate: Annotated[bool, Option("leave this machine's TPU alone")] = False
    deadline: Annotated[int | None, Seconds("for each check, in place of its own")] = None
    output: Annotated[
        AnyPath | None, Option("also write the certificate there", type=output_path, metavar="FILE")
    ] = None
    report: Annotated[
        AnyPath | None,
        Option(
            "write a file to send back, with no secret, however it ends; the target may then be left out",
            type=output_path,
            metavar="FILE",
        ),
    ] = None
    overwrite: Overwrite = False
    attach: Annotated[bool, Option("attach the certificate to the published image, if it passes")] = False
    sudo: Annotated[bool, Option("run the published image through sudo")] = False


@dataclass(frozen=True)
class PublishOptions(Signing, Building):
    target: Annotated[str, Option("a name from `tpuenv list`, which becomes the tag")]
    repository: Annotated[str, Option("where to push it, with no tag")]
    _: KW_ONLY
    require: Required = "simulated"
    certificates: Annotated[
        Paths, Option("a certificate from another machine", "--certificate", metavar="FILE")
    ] = ()


@dataclass(frozen=True)
class VerifyOptions(Trusting, InProject):
    reference: Annotated[str, Option("an image in a registry, by tag or digest")]
    _: KW_ONLY
    require: Required = "simulated"
    accelerator: Annotated[str | None, Option("default: the one the image was made for", metavar="TYPE")] = (
        None
    )


@dataclass(frozen=True)
class InstallOptions(Building):
    target: Annotated[str | None, Option("default: the shipped one that fits this machine's TPU")] = None
    _: KW_ONLY
    prefix: Annotated[
        AnyPath,
        Option(
            "a new or empty folder, or an earlier prefix; gets bin/python", type=resolved_path, metavar="DIR"
        ),
    ]
    no_kernel: Annotated[bool, Option("leave out the Jupyter kernel and the cell magic")] = False
    exact: Annotated[bool, Option("set aside the packages that you have added to the prefix")] = False
    certify: Annotated[bool, Option("then run the smoke suite there; implies --exact")] = False
    overwrite: Overwrite = False


@dataclass(frozen=True, kw_only=True)
class ExportOptions(TargetOptions):
    format: Annotated[
        Literal["pylock", "bundle", "cyclonedx"],
        Option("a pylock.toml for pip and uv, a bundle that installs with no network, or the SBOM"),
    ] = "pylock"
    output: Annotated[
        AnyPath | None,
        Option("default: pylock.toml, NAME-bundle or NAME.cdx.json", type=output_path, metavar="PATH"),
    ] = None
    no_kernel: Annotated[bool, Option("leave the Jupyter kernel out of a bundle")] = False
    overwrite: Overwrite = False
