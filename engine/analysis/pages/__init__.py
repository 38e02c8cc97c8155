"""Self-contained HTML pages. Every value is escaped, and a page neither runs a script nor loads anything."""

from typing import Any

import jinja2


def page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("engine.analysis", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["fixed"] = lambda value, digits=3: "–" if value is None else f"{value:,.{digits}f}"
    return environment.get_template(template).render(**values)
