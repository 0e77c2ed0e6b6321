"""Reads a kernel of the kinds `elementwise`, `reduction` and `gates`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from kgen.spec.compute import Computation, ComputeReader, Statement, Text
from kgen.spec.drop_in import DropIn, read_drop_in
from kgen.spec.model import Kernel
from kgen.spec.own_template import OwnTemplate, read_own_template
from kgen.spec.schema import DropInTable, KernelTable, ScheduleTable
from kgen.spec.signature import SignatureReader, type_choices
from kgen.spec.source import At


@dataclass(frozen=True, kw_only=True)
class StreamingKernel(Kernel):
    computation: Computation
    schedule: ScheduleTable
    template: OwnTemplate | None
    drop_in: DropIn | None


def read_kernels(name: str, content: object, at: At) -> Iterator[StreamingKernel]:
    table = at.read(content, KernelTable)
    old = None if table.drop_in is None else (at / "drop_in").read(table.drop_in, DropInTable)
    if not table.outputs and not old:
        raise at.error(f"`{name}` has no outputs", 'declare them, as in `outputs = { y = "f32[n]" }`')
    schedule = (at / "schedule").read(table.schedule, ScheduleTable)
    if schedule.threads and schedule.threads.bit_count() != 1:
        raise (at / "schedule" / "threads").error("`threads` must be a power of two", "try 128 or 256")
    own = table.template is not None
    text = Text(table.compute, at / "compute")
    statements = [Statement(node, text) for node in text.statements]

    for types in type_choices(table.types, at / "types", has_drop_in=bool(old)):
        read = partial(_computation, table, at, types)
        computation = read(statements, {})
        yield StreamingKernel(
            name="_".join([name, *types.values()]),
            family=name,
            kind=table.kind,
            signature=computation.signature,
            requirements=computation.requirements,
            replaces=(old.entry,) if old else (),
            faults=tuple(old.faults) if old else (),
            at=at,
            computation=computation,
            schedule=schedule,
            template=read_own_template(table.template, at / "template", computation.signature) if own else None,
            drop_in=read_drop_in(old, at / "drop_in", statements, computation.signature.sizes, read) if old else None,
        )


def _computation(
    table: KernelTable, at: At, types: Mapping[str, str], statements: list[Statement], same: Mapping[str, str]
) -> Computation:
    signature = SignatureReader(table.inputs, table.outputs, at, table.dims, types, same).read()
    return ComputeReader(signature, may_reduce=table.kind != "elementwise").read(statements, at)
