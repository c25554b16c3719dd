"""HTML rendering of a comparison. The dashboard extends `environment` to reuse these templates."""

from typing import BinaryIO

from jinja2 import ChoiceLoader, PackageLoader

from goldgate.regression import rendering
from goldgate.regression.comparison import Comparison
from goldgate.reports import html
from goldgate.reports.html.documents import write_document

loader = ChoiceLoader([PackageLoader("goldgate.regression"), PackageLoader(html.__name__)])
environment = html.environment.overlay(loader=loader)
environment.globals = environment.globals | {"comparison_rendering": rendering}


def write_comparison(comparison: Comparison, file: BinaryIO) -> None:
    """Write `comparison` to `file` as a self-contained HTML document."""
    write_document(environment.get_template("verdict_report.html"), file, comparison=comparison)
