"""Plans a kernel whose spec names a template of its own, and so has made the decisions itself."""

from dataclasses import dataclass

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.plan.model import Plan, Planning
from kgen.spec.own_template import OwnTemplate
from kgen.targets import POINTER_BYTES


@dataclass(frozen=True)
class Slot:
    """A parameter, as a template sees it."""

    name: str
    type: str  # Of an array, that of its elements.
    is_array: bool
    size: int
    offset: int


def plan_own_template(planning: Planning, own: OwnTemplate) -> Plan:
    """The parameters are the inputs, then the other outputs, then each size."""
    signature, table = planning.signature, own.table
    types = {name: value.dtype for name, value in (signature.inputs | signature.outputs).items()}
    types |= dict.fromkeys(signature.sizes, "i64")
    slots: dict[str, Slot] = {}
    end = 0
    for name, type in types.items():
        size = POINTER_BYTES if name in signature.arrays else DTYPES[type].itemsize
        slots[name] = Slot(name, type, name in signature.arrays, size, offset=end + -end % size)
        end = slots[name].offset + size

    def declared(slot: Slot) -> str:
        pointer = "Ptr" if slot.name in signature.outputs else "Const"
        return f"{slot.name}: {pointer}[{slot.type}]" if slot.is_array else f"{slot.name}: {slot.type}"

    plan = {**table.constants, "parameters": slots}
    entry = planning.add("own", own.file_for(planning.target), ", ".join(map(declared, slots.values())), plan)
    parameters = [manifest.Parameter("pointer" if slot.is_array else slot.type, name) for name, slot in slots.items()]
    grid, block = (list(map(str, formulas)) for formulas in (table.grid, table.block))
    launch = manifest.Launch(entry, parameters, grid, block, str(table.shared_bytes))
    define = {name: str(value) for name, value in table.constants.items()}
    return planning.finish([manifest.Stage([manifest.Variant("own", [launch], table.requires, define=define)])])
