"""Plans a kernel whose spec names a template of its own, and so has made the decisions itself."""

from dataclasses import dataclass

from kgen import manifest
from kgen.dtypes import DTYPES
from kgen.plan.model import Plan, Planning
from kgen.shapes import volume
from kgen.spec.graph import Array
from kgen.spec.own_template import OwnTemplate
from kgen.spec.schema import TensorMapTable
from kgen.targets import POINTER_BYTES
from kgen.tiling import MAP_ALIGNMENT, MAP_BYTES, OLDEST_CAPABILITY


@dataclass(frozen=True)
class Slot:
    """A parameter, as a template sees it."""

    name: str
    type: str  # Of an array, that of its elements.
    is_array: bool
    size: int
    offset: int


def plan_own_template(planning: Planning, own: OwnTemplate) -> Plan:
    """The parameters are the inputs, then the other outputs, then each size, then each tensor map."""
    signature, table = planning.signature, own.table
    types = {name: value.dtype for name, value in (signature.inputs | signature.outputs).items()}
    types |= dict.fromkeys(signature.sizes, "i64") | dict.fromkeys(table.tensor_maps, "TensorMap")
    if table.tensor_maps and planning.target.capability < OLDEST_CAPABILITY:
        raise (own.at / "tensor_maps").error(f"{planning.target.name} has no tensor maps", "use sm_90 or later")
    slots: dict[str, Slot] = {}
    end = 0
    for name, type in types.items():
        if name in table.tensor_maps:
            size, alignment = MAP_BYTES, MAP_ALIGNMENT
        else:
            size = alignment = POINTER_BYTES if name in signature.arrays else DTYPES[type].itemsize
        slots[name] = Slot(name, type, name in signature.arrays, size, offset=end + -end % alignment)
        end = slots[name].offset + size

    def declared(slot: Slot) -> str:
        pointer = "Ptr" if slot.name in signature.outputs else "Const"
        return f"{slot.name}: {pointer}[{slot.type}]" if slot.is_array else f"{slot.name}: {slot.type}"

    def passed(slot: Slot) -> manifest.Parameter:
        if mapped := table.tensor_maps.get(slot.name):
            return manifest.Parameter("tensor_map", mapped.array, map=_map_of(signature.arrays[mapped.array], mapped))
        return manifest.Parameter("pointer" if slot.is_array else slot.type, slot.name)

    plan = {**table.constants, "parameters": slots}
    entry = planning.add("own", own.file_for(planning.target), ", ".join(map(declared, slots.values())), plan)
    parameters = [passed(slot) for slot in slots.values()]
    requires = [*table.requires, *(test for each in parameters if each.map for test in each.map.requires(each.value))]
    grid, block = (list(map(str, formulas)) for formulas in (table.grid, table.block))
    launch = manifest.Launch(entry, parameters, grid, block, str(table.shared_bytes))
    define = {name: str(value) for name, value in table.constants.items()}
    variant = manifest.Variant("own", [launch], list(dict.fromkeys(requires)), define=define)
    return planning.finish([manifest.Stage([variant])])


def _map_of(array: Array, table: TensorMapTable) -> manifest.TensorMap:
    sizes = [str(dim.size) for dim in reversed(array.shape)]
    strides = [str(volume(array.shape[-inner:]) * array.itemsize) for inner in range(1, len(sizes))]
    return manifest.TensorMap(array.dtype, sizes, strides, table.box, table.swizzle, table.promotion)
