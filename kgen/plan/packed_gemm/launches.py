"""What the planners of all paths share: the operands, the epilogue, and how weights are loaded."""

from collections.abc import Mapping, Sequence
from typing import Any

from kgen import manifest
from kgen.plan.layout import Axes
from kgen.plan.model import Planning
from kgen.plan.spell import Interface, Speller, tuple_of
from kgen.plan.stages import loads_in, values_of
from kgen.spec.graph import load
from kgen.spec.packed_gemm import GemmKernel
from kgen.targets import Target

MAX_GRID_Y = 65535
MAX_STREAMED_K = 1 << 24  # A block finds its weights by offsets of 32 bits.
ENTRY_BYTES = 128  # In a table of weights: a word for each bank.
PAIR_TABLE_BYTES = 3**6 * ENTRY_BYTES
TILE_COLUMNS = 64
LANES_PER_ROW = 4  # In a matrix instruction, on either vendor's chips.


class Gemm:
    def __init__(self, kernel: GemmKernel, target: Target) -> None:
        self.kernel, self.target, self.packing = kernel, target, kernel.packing
        self.planning = Planning(kernel.name, kernel.signature, target, kernel.requirements)
        operands = kernel.operands
        self.m, self.k, self.n = operands.m.name, operands.k.name, operands.n.name
        self.dtype, self.word_codes = operands.activations.dtype, 4 * kernel.packing.codes_per_byte

        self.interface = interface = Interface(kernel.signature)
        self.common = {
            "packing": kernel.packing,
            "arrays": tuple_of(map(interface.array, operands.arrays)),
            "sizes": tuple_of(f"i32({interface.number(size)})" for size in (self.m, self.k, self.n)),
            "epilogue": self._epilogue(1),
            "wide_epilogue": self._epilogue(4),
        }
        del interface.arrays[operands.product]  # It is in a register.

    def _epilogue(self, width: int) -> dict[str, Any]:
        """For so many neighbouring features."""
        operands = self.kernel.operands
        axes = [Axes("row", ((operands.m,),)), Axes("feature", ((operands.n,),))]
        speller, product = Speller(self.interface, axes, operands.n, width), [load(operands.product.whole)]
        names = speller.reads(product).names
        return {"product": names, "body": speller.storing(None, self.kernel.epilogue.stores, held=product)}

    @property
    def aligned(self) -> str:
        """A formula for whether the epilogue can take four features in one access."""
        stores, product = self.kernel.epilogue.stores, self.kernel.operands.product
        loads = loads_in(values_of(stores), into_folds=False)
        elements = [store.element for store in stores] + [node.element for node in loads]
        if any(element != element.array.whole for element in elements):
            return "0"
        arrays = dict.fromkeys(element.array for element in elements if element.array != product)
        return " and ".join([f"{self.n} % 4 == 0", *(f"{array.name} % {4 * array.itemsize} == 0" for array in arrays)])

    def launch(
        self,
        suffix: str,
        template: str,
        plan: Mapping[str, Any],
        grid: Sequence[str],
        extras: Mapping[str, str] | None = None,
        shared_bytes: str = "0",
        threads: str = "",
        maps: Mapping[str, manifest.Parameter] | None = None,
    ) -> manifest.Launch:
        """`extras` has the types of more parameters. Each takes the workspace or defined name `_<its name>`."""
        params, parameters = [self.interface.params], self.interface.parameters
        for name, type in (extras or {}).items():
            params.append(f"{name}: {type}")
            parameters.append(manifest.Parameter("pointer" if "[" in type else type, f"_{name}"))
        for name, parameter in (maps or {}).items():
            params.append(f"{name}: TensorMap")
            parameters.append(parameter)
        entry = self.planning.add(suffix, f"gemm/{template}.j2", ", ".join(params), {**self.common, **plan})
        return manifest.Launch(entry, parameters, list(grid), [threads or str(plan["threads"])], shared_bytes)

    def chunk(self, words: int) -> int:
        """The columns that a row's lanes cover with a load of so many words each."""
        return LANES_PER_ROW * words * self.word_codes

    def words(self, most: int = 4) -> int:
        """The widest load whose chunk has one scale, or 0 if none has."""
        return next((size for size in (4, 2, 1) if size <= most and self.packing.group % self.chunk(size) == 0), 0)

    @property
    def has_pair_table(self) -> bool:
        """Whether `Pairs`, in `templates/gemm/tables.j2`, can hold these weights."""
        packing = self.packing
        fits = (packing.bits, packing.planes, packing.scales) == (2, 3, "plane")
        return fits and packing.values[3] in packing.values[:3]

    @property
    def combines(self) -> bool:
        """Whether small batches go through that table. Only the largest shared memory has room for it."""
        return self.has_pair_table and self.dtype != "f32" and self.target.capability in (90, 100)

    @property
    def is_huge(self) -> str:
        """A formula for whether it pays to read long runs of each row of weights, at the cost of a slower start."""
        return f"{self.n} * {self.k} > {1 << 27}"

    @property
    def suits_warpgroups(self) -> bool:
        """That path needs a table of all weights, and one scale for a tile's columns."""
        packing = self.packing
        has_table = packing.bits * packing.planes <= 8 and (packing.scales == "plane" or packing.planes == 1)
        return self.target.name == "sm_90a" and has_table and packing.group % TILE_COLUMNS == 0

    def whole_loads(self, words: int) -> list[str]:
        """What must hold for the matrix unit's paths."""
        operands, run = self.kernel.operands, self.chunk(words) // LANES_PER_ROW
        aligned = [f"{array.name} % 16 == 0" for array in (operands.activations, operands.weights)]
        return [f"0 < {self.k} <= {MAX_STREAMED_K}", f"{self.k} % {run} == 0", *aligned]
