"""Renders the offline HTML pages. Whatever a template is given is escaped."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader("cvd_app.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(template: str, *, title: str, synthetic: bool, **context: Any) -> bytes:
    """A page from a template that extends base.html."""
    page = _environment().get_template(template)
    return page.render(title=title, synthetic=synthetic, **context).encode()
