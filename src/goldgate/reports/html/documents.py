"""Writes self-contained HTML documents."""

import base64
import hashlib
from itertools import groupby, islice
from typing import Any, BinaryIO

from jinja2 import Template
from markupsafe import Markup

from goldgate.reports.html import STATIC, environment, trials
from goldgate.results.overview import build_overview
from goldgate.results.store.runs import StoredRun
from goldgate.results.summary import Summary


def write_document(template: Template, file: BinaryIO, **values: Any) -> None:
    style = (STATIC / "style.css").read_text("utf-8")
    script = "".join((STATIC / name).read_text("utf-8") for name in ("common.js", "report.js"))
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    chunks = template.generate(style=Markup(style), script=Markup(script), script_hash=script_hash, **values)
    while text := "".join(islice(chunks, 500)):
        file.write(text.encode())


def write_run(run: StoredRun, summary: Summary, file: BinaryIO) -> None:
    suites = groupby(trials.group_case_rows(run.iter_results()), lambda row: row.results[0].trial.request.variant.suite)
    write_document(
        environment.get_template("run_report.html"),
        file,
        info=run.info,
        overview=build_overview(run, summary),
        suites=suites,
    )
