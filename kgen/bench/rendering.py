"""The templates of the probes and of the chart."""

from typing import Any

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kgen.bench"),
    autoescape=jinja2.select_autoescape(["svg.j2"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def rendered(template: str, **context: Any) -> str:
    return _TEMPLATES.get_template(template).render(context)
