"""Prints the stages of the pipeline."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from kgen import compiler
from kgen.build import Unit
from kgen.jsontext import json_text
from kgen.lang.llvm import module_text
from kgen.lang.lower import lower
from kgen.lang.render import BUILT_IN_TEMPLATES, Source
from kgen.plan.model import Entry
from kgen.spec.own_template import plain_vendor

Stage = Literal["plan", "source", "ir", "assembly"]


def emitted(unit: Unit, stage: Stage) -> Iterator[str]:
    spec, target = unit.spec, unit.target
    title = f"{spec.name}, {unit.schedule}, {target.name}"
    if stage == "assembly":
        yield compiler.compile_spec(spec, unit.schedule, target).assembly
        return
    for kernel in spec.scheduled(unit.schedule, target):
        plan = compiler.plan(kernel, unit.schedule, target)
        if stage == "plan":
            entries = {name: _choices(entry) for name, entry in plan.entries.items()}
            yield f"# {title}: {kernel.name}\n{json_text({'manifest': plan.manifest, 'entries': entries})}"
            continue
        for name, entry in plan.entries.items():
            source = compiler.render(entry, target)
            if stage == "source" or plain_vendor(entry.template):
                yield f"# {title}: {name}\n{_without_library(source)}\n"
            else:
                yield f"; {title}: {name}\n{module_text(lower(source, name, target), target)}"


def _choices(entry: Entry) -> dict[str, object]:
    """What the planner decided, without the code that the next stage shows."""
    numbers = {name: value for name, value in entry.plan.items() if isinstance(value, int) or name == "team"}
    return {"template": entry.template, **numbers}


def _without_library(source: Source) -> str:
    def is_library(file: str) -> bool:
        in_folder = any(Path(file).is_relative_to(folder / "lib") for folder in BUILT_IN_TEMPLATES)
        return in_folder and Path(file).name != "body.j2"  # Its macros write the kernel's own lines.

    lines = zip(source.text.split("\n"), source.lines, strict=True)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(text.rstrip() for text, at in lines if not is_library(at.file))).strip()
