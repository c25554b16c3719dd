"""The manual's examples run, its links resolve, and its generated pages are current."""

import re
import runpy
import subprocess
import sys

import pytest

from goldgate.formats import yaml12
from goldgate.production.settings import load_settings
from tests.support.project import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+)\n(?:# ([\w./-]+\.\w+)\n)?(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_examples_and_links(project, page):
    text = page.read_text(encoding="utf-8")
    blocks = CODE_BLOCK.findall(text)
    for _, name, body in blocks:
        if name:
            project.write(name, body)
    for language, name, body in blocks:
        if name.endswith("production.goldgate.yaml"):
            load_settings(name)
        elif language == "yaml" and name.endswith("goldgate.yaml"):
            process = project.run_cli("validate", name)
            assert process.returncode == 0, process.stderr
        elif language == "yaml":
            assert yaml12.parse_yaml(body)
        elif language == "python" and not name:
            subprocess.run([sys.executable, "-c", body], check=True, capture_output=True)
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = (page.parent / path if path else page).read_bytes()
        assert not heading or heading in [
            re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
            for title in re.findall(r"(?m)^#+ (.*)", target.decode())
        ]


def test_generated_reference_is_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["generate_files"]().items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"
