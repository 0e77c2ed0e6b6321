"""Times the command line's start and its builds: `python -m benchmarks.builds [--all]`. Needs Linux, and no GPU."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
ROUNDS = 3
KERNEL = """
[kernel.k{0}]
inputs = {{ x = "f32[n]" }}
outputs = {{ y = "f32[n]" }}
compute = "y = silu(x) * {0}.5"
"""


def processes_of(session):
    """The CPU seconds and resident bytes of each, by its id. LLVM's workers are grandchildren, or orphans."""
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = file.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[3]) == session:
            ticks = int(fields[11]) + int(fields[12])
            yield file.parent.name, ticks / os.sysconf("SC_CLK_TCK"), int(fields[21]) * os.sysconf("SC_PAGE_SIZE")


def run(arguments, cache):
    """Seconds on the clock, CPU seconds, and the most memory that all its processes held at once."""
    start, cpu, peak = time.perf_counter(), {}, 0
    command, environment = [sys.executable, "-m", "kgen", *map(str, arguments)], os.environ | {"KGEN_CACHE": str(cache)}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
    ) as kgen:
        while kgen.poll() is None:
            found = list(processes_of(kgen.pid))
            cpu |= {process: seconds for process, seconds, _ in found}
            peak = max(peak, sum(resident for _, _, resident in found))
            time.sleep(0.01)
    assert kgen.returncode == 0
    return time.perf_counter() - start, sum(cpu.values()), peak


def report(title, *arguments, cache="off", rounds=ROUNDS):
    clock, cpu, peak = min(run(arguments, cache) for _ in range(rounds))
    print(f"| {title} | {clock:.2f} s | {cpu:.2f} s | {peak >> 20} MB |", flush=True)
    return cpu


def main(folder):
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")  # As an installed kgen has it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    build, one_target, cache = ("build", "-o", folder / "out"), ("--target", "sm_90a"), folder / "cache"
    print("| Command | Time | CPU time | Memory |\n|---|---|---|---|")
    report("`--help`", "--help")
    for name in "adam", "layer_norm":
        report(f"`{name}.toml`, one target", *build, f"examples/{name}.toml", *one_target)
    report("The same, from the cache", *build, "examples/layer_norm.toml", *one_target, cache=cache)
    if "--all" in sys.argv:
        report("All of `specs/`", *build, "specs", cache=cache, rounds=1)
        report("The same, from the cache", *build, "specs", cache=cache, rounds=1)
    cpu = {}
    for count in 1, 50, 500:
        spec = folder / "many.toml"
        spec.write_text("".join(map(KERNEL.format, range(count))))
        cpu[count] = report(f"A spec of {count}", *build, spec, *one_target, rounds=ROUNDS if count < 500 else 1)
    for count in 50, 500:
        each, further = cpu[count] / count, (cpu[count] - cpu[1]) / (count - 1)
        print(f"\nOf {count} kernels, each takes {each * 1e3:.1f} ms; or {further * 1e3:.1f} ms, without kgen's start.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
