"""What the driver and the dispatcher give a wave before its first instruction."""

import math
import struct
from functools import lru_cache

import numpy as np

from kgen.device import Dim3, Launch
from kgen.emulator.amdgpu.addressing import ADDS_LANE, SWIZZLED
from kgen.emulator.amdgpu.counters import Counters
from kgen.emulator.amdgpu.lanes import WAVE, pack_mask
from kgen.emulator.amdgpu.program import Program
from kgen.emulator.amdgpu.spaces import PRIVATE_APERTURE, SCRATCH_BUFFER, SHARED_APERTURE, Spaces
from kgen.emulator.amdgpu.waves import EXEC, SCALARS, SCC, UNWRITTEN, Waves
from kgen.emulator.memory import GlobalMemory
from kgen.emulator.storage import POISON, Array
from kgen.errors import KgenError, Place
from kgen.listing.model import Variable

# The stack of a kernel whose need the compiler could not bound, for recursion or an indirect call.
DYNAMIC_STACK_BYTES = 4096
# Scalar loads read a little past the last argument, which is safe within a cache line.
_ARGUMENT_ALIGNMENT = 64
_MAX_USER_SGPRS = 32


class Dispatch:
    """One launch: its arguments in memory, and the first values of its waves' registers."""

    def __init__(self, program: Program, launch: Launch, memory: GlobalMemory) -> None:
        self._program = program
        self._launch = launch
        self._memory = memory
        self.waves_per_block = -(-math.prod(launch.block) // WAVE)
        self.lds_bytes = program.kernel.resources.shared_bytes + launch.shared_bytes
        self.scratch_bytes = program.kernel.resources.scratch_bytes
        self.scratch_bytes += DYNAMIC_STACK_BYTES * self._setting("uses_dynamic_stack")
        self._check()
        self._user_sgprs = self._user_registers()

    def _setting(self, name: str, default: int = 0) -> int:
        return int(self._program.kernel.directives.get(f".amdhsa_{name}", default))

    def _check(self) -> None:
        kernel, chip = self._program.kernel, self._program.chip
        place = Place(self._program.listing.source, kernel.line)
        if self.lds_bytes > chip.lds_bytes:
            problem = f"`{kernel.name}` cannot have {self.lds_bytes} bytes of shared memory on {chip.name}"
            raise KgenError(problem, place, f"use at most {chip.lds_bytes}")
        required = kernel.directives.get(".reqd_workgroup_size")
        if required and required != ", ".join(map(str, self._launch.block)):
            problem = f"`{kernel.name}` cannot run in a block of {self._launch.block}"
            raise KgenError(problem, place, f"it was compiled for ({required})")

    def _upload(self, name: str, content: bytes) -> int:
        """Launches share a buffer of each size, since addresses are not given out twice."""
        address = self._memory.variable(Variable(name, "const", len(content), _ARGUMENT_ALIGNMENT))
        self._memory.store(np.array([address]), np.frombuffer(content, np.uint8)[None], align=1)
        return address

    def _dimensions(self) -> int:
        sizes = zip(self._launch.grid, self._launch.block, strict=True)
        return max((axis + 1 for axis, size in enumerate(sizes) if size != (1, 1)), default=1)

    def _arguments(self) -> bytes:
        kernel, launch = self._program.kernel, self._launch
        values = [(each.offset, value) for each, value in zip(kernel.parameters, launch.arguments, strict=True)]
        hidden = {
            "grid_dims": struct.pack("<H", self._dimensions()),
            "dynamic_lds_size": struct.pack("<I", launch.shared_bytes),
            "shared_base": struct.pack("<I", SHARED_APERTURE >> 32),
            "private_base": struct.pack("<I", PRIVATE_APERTURE >> 32),
        }
        for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
            hidden[f"block_count_{axis}"] = struct.pack("<I", blocks)
            hidden[f"group_size_{axis}"] = struct.pack("<H", threads)
        for name, place in kernel.directives.items():
            if name.startswith(".hidden_"):
                # The rest are zero: remainders, offsets, and the runtime's services.
                unused = bytes(2 if "remainder" in name else 8)
                values.append((int(place), hidden.get(name.removeprefix(".hidden_"), unused)))
        size = max([1, self._setting("kernarg_size"), *(offset + len(value) for offset, value in values)])
        segment = bytearray([POISON]) * (size + -size % _ARGUMENT_ALIGNMENT)
        for offset, value in values:
            segment[offset : offset + len(value)] = value
        return bytes(segment)

    def _packet(self, arguments: int) -> bytes:
        """HSA's kernel dispatch packet."""
        block, grid = self._launch.block, self._launch.grid
        threads = [size * count % 2**32 for size, count in zip(block, grid, strict=True)]
        sizes = (self.scratch_bytes, self.lds_bytes)
        return struct.pack("<6H5I4Q", 2, self._dimensions(), *block, 0, *threads, *sizes, 0, arguments, 0, 0)

    def _user_registers(self) -> Array:
        arguments = self._arguments()
        address = self._upload("the kernel's arguments", arguments)
        has_packet = self._setting("user_sgpr_dispatch_ptr")
        packet = self._upload("the dispatch packet", self._packet(address)) if has_packet else 0
        offered = {
            "private_segment_buffer": struct.pack("<Q2I", SCRATCH_BUFFER | SWIZZLED << 32, 2**32 - 1, ADDS_LANE),
            "dispatch_ptr": struct.pack("<Q", packet),
            "queue_ptr": bytes(8),
            "kernarg_segment_ptr": struct.pack("<Q", address),
            "dispatch_id": bytes(8),
            "flat_scratch_init": bytes(8),
            "private_segment_size": struct.pack("<I", self.scratch_bytes),
        }
        content = b"".join(value for name, value in offered.items() if self._setting(f"user_sgpr_{name}"))
        first, count = (self._setting(f"user_sgpr_kernarg_preload_{name}") for name in ("offset", "length"))
        content += arguments[4 * first : 4 * (first + count)]
        return np.frombuffer(content, np.uint32)[:_MAX_USER_SGPRS]

    def start(self, spaces: Spaces, blocks: range) -> Waves:
        """Every wave of these blocks, which are numbered with x fastest."""
        count = len(blocks) * self.waves_per_block
        ids, masks = _work_items(self._launch.block)
        scalars = np.full((len(blocks), self.waves_per_block, SCALARS), UNWRITTEN, np.uint32)
        scalars[..., : len(self._user_sgprs)] = self._user_sgprs
        scalars[..., SCC] = 0
        scalars[..., EXEC:] = masks
        rest, x = np.divmod(np.arange(blocks.start, blocks.stop)[:, None], self._launch.grid[0])
        z, y = np.divmod(rest, self._launch.grid[1])
        system = {
            "workgroup_id_x": x,
            "workgroup_id_y": y,
            "workgroup_id_z": z,
            "workgroup_info": (np.arange(self.waves_per_block) == 0) << 31 | self.waves_per_block,
            "private_segment_wavefront_offset": 0,
        }
        given = (value for name, value in system.items() if self._setting(f"system_sgpr_{name}", name[-1] == "x"))
        first = min(self._setting("user_sgpr_count", len(self._user_sgprs)), _MAX_USER_SGPRS)
        for number, value in enumerate(given, start=first):
            scalars[..., number] = value

        rows = self._program.vector_registers
        vectors = np.full((rows, len(blocks), self.waves_per_block, WAVE), UNWRITTEN, np.uint32)
        ids = ids[: self._setting("system_vgpr_workitem_id") + 1]
        if self._program.chip.packed_ids:
            vectors[0] = sum(along << 10 * axis for axis, along in enumerate(ids))
        else:
            vectors[: len(ids)] = ids[:, None]
        registers = scalars.reshape(count, SCALARS), vectors.reshape(rows, count, WAVE)
        return Waves(spaces, np.arange(count), *registers, self._program.mode, Counters())


@lru_cache(maxsize=64)
def _work_items(block: Dim3) -> tuple[Array, Array]:
    """The x, y and z of each lane of a block's waves, and each wave's EXEC as two words."""
    threads = math.prod(block)
    numbers = np.arange(threads + -threads % WAVE).reshape(-1, WAVE)
    ids = np.array(np.unravel_index(numbers % threads, block, order="F"), np.uint32)
    return ids, pack_mask(numbers < threads).view(np.uint32)
