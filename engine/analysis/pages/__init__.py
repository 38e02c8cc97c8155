"""Self-contained HTML pages. Every value is escaped, and a page neither runs a script nor loads anything."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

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
    environment.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
    environment.filters["data_uri"] = lambda svg: "data:image/svg+xml;charset=utf-8," + quote(" ".join(svg.split()))
    return environment.get_template(template).render(**values)


def input_name(input: object) -> str:
    """Without its folder, and without a URI's credentials."""
    return Path(str(input).partition("?")[0]).name if isinstance(input, str | Path) else "a table"
