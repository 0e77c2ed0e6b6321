"""The listing that a spec's drop-ins replace: the file itself, or the record of it beside the spec."""

import codecs
import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, cast

import msgspec
import numpy as np

from kgen.case import Argument, Case, Pointer, Struct, TensorMap
from kgen.check.distances import least_distances
from kgen.check.trials import Trial
from kgen.check.verdict import Failure, NotRun, Results, run
from kgen.device import Device
from kgen.emulator.amdgpu.device import AmdEmulator
from kgen.errors import KgenError, Place
from kgen.listing.amdgpu_hazards import Hazard
from kgen.listing.model import Kernel, Listing, Parameter, Resources, Vendor
from kgen.listing.read import MAX_BYTES, read_listing
from kgen.spec.model import Spec

RECORD_FORMAT = 1
_APPROXIMATE = re.compile(r"\.approx|^div\.full|^v_(exp|log|rcp|rsq|sqrt|sin|cos)_")
REWRITE = "rewrite it with `kgen validate --record`"


class Facts(msgspec.Struct, frozen=True):
    parameters: tuple[Parameter, ...]
    instructions: int
    approximates_on: Vendor | None  # Its vendor, if it uses an instruction whose last bits are that vendor's own.

    def as_kernel(self, name: str) -> Kernel:
        return Kernel(name, self.parameters, (), Resources({}), line=0)


class Recorded(msgspec.Struct):
    facts: Facts
    results: dict[str, dict[str, bytes]]  # By the digest of a case, each output.


class Record(msgspec.Struct):
    format: int
    sha256: str
    target: str
    kernels: dict[str, Recorded]


class Supplied(Protocol):
    @property
    def target(self) -> str: ...

    def facts(self, entry: str) -> Facts | None: ...

    def results(self, entry: str, trial: Trial, device: Device) -> Results: ...


@dataclass(frozen=True)
class SuppliedFile:
    listing: Listing

    @property
    def target(self) -> str:
        return self.listing.target

    @cached_property
    def distances(self) -> dict[Hazard, int]:
        return least_distances(self.listing)

    def facts(self, entry: str) -> Facts | None:
        if (kernel := self.listing.kernels.get(entry)) is None:
            return None
        approximates = any(_APPROXIMATE.search(instruction.opcode) for instruction in kernel.instructions)
        return Facts(kernel.parameters, len(kernel.instructions), self.listing.vendor if approximates else None)

    def results(self, entry: str, trial: Trial, device: Device) -> Results:
        if trial.excused:
            device = AmdEmulator(cast(Any, trial.excused))
        try:
            return run(trial, self.listing, device)
        except Failure as failure:
            raise Failure(f"the supplied kernel fails when it is launched as the spec says: {failure}", trial) from None


@dataclass(frozen=True)
class SuppliedRecord:
    record: Record

    @property
    def target(self) -> str:
        return self.record.target

    def facts(self, entry: str) -> Facts | None:
        return self.record.kernels[entry].facts if entry in self.record.kernels else None

    def results(self, entry: str, trial: Trial, device: Device) -> Results:
        outputs = self.record.kernels[entry].results.get(digest(trial.case))
        if outputs is None:
            raise NotRun(f"the record was made with other parameters or inputs; if they are right, {REWRITE}")
        before = {name: buffer.array for name, buffer in trial.case.buffers.items()}
        if not set(outputs) <= set(before):
            raise NotRun(f"the record was made when the arrays had other names; {REWRITE}")
        return before | {
            name: np.frombuffer(content, before[name].dtype).reshape(before[name].shape)
            for name, content in outputs.items()
        }


def digest(case: Case) -> str:
    def content(argument: Argument) -> bytes:
        if isinstance(argument, Struct):
            return b"".join(offset.to_bytes(4) + content(field) for offset, field in sorted(argument.fields.items()))
        if isinstance(argument, TensorMap):
            return content(argument.start) + repr(argument.tiling).encode()
        return (case.buffers[argument.buffer].array if isinstance(argument, Pointer) else argument).tobytes()

    hashed = hashlib.sha256()
    for step in case.steps:
        hashed.update(repr((step.entry, step.grid, step.block)).encode() + b"".join(map(content, step.arguments)))
    return hashed.hexdigest()[:16]


def changed_buffers(case: Case, results: Results) -> dict[str, bytes]:
    contents = {name: result.tobytes() for name, result in results.items()}
    return {name: content for name, content in contents.items() if content != case.buffers[name].array.tobytes()}


def _plain(content: bytes) -> bytes:
    return re.sub(rb"\r\n?", b"\n", content.removeprefix(codecs.BOM_UTF8))


def _fingerprints(content: bytes) -> set[str]:
    """The SHA-256 of a file as it is, and as it would be with either kind of line ending."""
    plain = _plain(content)
    return {hashlib.sha256(form).hexdigest() for form in (content, plain, plain.replace(b"\n", b"\r\n"))}


def find_file(spec: Spec, folder: Path | None) -> Path | None:
    """`None` if the spec has no reference, or pins one while no folder is named."""
    if spec.reference and spec.reference.path:
        return spec.path.parent / spec.reference.path
    if not (spec.reference and spec.reference.sha256 and folder):
        return None
    if not folder.is_dir():
        raise KgenError("there is no such folder of references", Place(str(folder)))
    pinned = spec.reference.sha256.lower()
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.stat().st_size <= MAX_BYTES and pinned in _fingerprints(path.read_bytes()):
            return path
    remedy = "put the file there, under any name; or name no folder, to use the record beside the spec"
    raise KgenError(f"no file here has the SHA-256 that {spec.path} pins, {pinned}", Place(str(folder)), remedy)


def unpinned(spec: Spec) -> KgenError:
    """Why a spec that names its reference by path can have no record, and the line that would pin it."""
    file = find_file(spec, None)
    assert file
    pin = hashlib.sha256(_plain(file.read_bytes())).hexdigest()
    remedy = f'write `reference.sha256 = "{pin}"` in place of `reference.path`, and pass `--references {file.parent}`'
    return KgenError("a record is of a file that the spec pins by its content", Place(str(spec.path)), remedy)


def record_path(spec: Spec) -> Path:
    return spec.path.with_suffix(".record.json")


def open_supplied(spec: Spec, folder: Path | None) -> Supplied | None:
    if file := find_file(spec, folder):
        return SuppliedFile(read_listing(file))
    path = record_path(spec)
    if not (spec.reference and spec.reference.sha256 and path.exists()):
        return None
    try:
        record = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=Record)
    except ValueError as error:
        raise KgenError(f"this record is damaged: {error}", Place(str(path)), REWRITE) from None
    if record.format != RECORD_FORMAT:
        raise KgenError(f"this record has format {record.format}", Place(str(path)), f"upgrade kgen, or {REWRITE}")
    if record.sha256 != spec.reference.sha256.lower():
        raise KgenError("this record is of another file than the spec pins", Place(str(path)), REWRITE)
    return SuppliedRecord(record)
