"""A check's fingerprint changes exactly when its code, its bound values or its imported project files change."""

import functools
import linecache
import runpy
import shutil
import subprocess
import sys
import textwrap

import pytest

import goldgate
from tests.distribution.test_install import run_uv
from tests.support.project import ROOT, skip_missing_dependency

# Each template defines `check`. VALUE is replaced with 1 or 2.
TEMPLATES = {
    "body": "def check(output): return len(output) > VALUE",
    "partial": "def base(output, words): return True\ncheck = partial(base, words=['a', {'b': VALUE}])",
    "keyword_name": "def base(output, n1=0, n2=0): return True\ncheck = partial(base, nVALUE=5)",
    "nested_partial": "def base(inner, output): return True\ncheck = partial(base, partial(max, VALUE))",
    "closure": "def make(limits): return lambda output: bool(limits)\ncheck = make({'a', 'b', VALUE})",
    "default": "LIMITS = [VALUE]\ndef check(output, limits=LIMITS): return True",
    "keyword_default": "LIMITS = [VALUE]\ndef check(output, *, limits=LIMITS): return True",
    "constant": "LIMITS = {'a': VALUE}\ndef check(output): return all(LIMITS[key] for key in 'a')",
    "helper": "def helper(n): return n or helper(VALUE)\ndef check(output): return helper(0) > 0",
    "pattern": "PATTERN = re.compile('a' * 300 + 'VALUE')\ndef check(output): return not PATTERN.match(output)",
    "builtin_method": "search = re.compile('VALUE').search\ndef check(output): return not search(output)",
    "builtin": "check = frozenset(['VALUE']).isdisjoint",
    "decimal": "from decimal import Decimal\nLIMIT = Decimal('VALUE')\ncheck = lambda output: LIMIT > 0",
    "dict_order": "RULES = dict([('a', 0), ('b', 0)][::3 - 2 * VALUE])\ncheck = lambda output: bool(RULES)",
    "user_string": "from collections import UserString\nTEXT = UserString('VALUE')\ncheck = lambda output: bool(TEXT)",
    "second_lambda": "other, check = (lambda output: True), (lambda output: len(output) > VALUE)",
    "selected_lambda": "check = [None, lambda output: True, lambda output: False][VALUE]",
    "nested_lambda": "check = (lambda: [None, lambda output: True, lambda output: False])()[VALUE]",
    "library_decorator": "from functools import cache\n@cache\ndef check(output): return VALUE > 0",
    "decorator": """
        from functools import wraps
        def decorate(function):
            @wraps(function)
            def wrapper(output): return function(output) or VALUE > 1
            return wrapper
        @decorate
        def check(output): return False
    """,
    "callable_object": """
        import threading
        class Check:
            def __init__(self, limits): self.limits, self.lock = limits, threading.Lock()
            def __call__(self, output): return True
        check = Check([VALUE])
    """,
    "bound_method": """
        from dataclasses import dataclass
        @dataclass(frozen=True, slots=True)
        class Rules:
            limit: int
            def check(self, output): return True
        check = Rules(VALUE).check
    """,
    "inherited_method": """
        class Base:
            @property
            def limit(self): return VALUE
        class Check(Base):
            def __call__(self, output): return self.limit > 0
        check = Check()
    """,
    "enum_and_named_tuple": """
        import enum, typing
        class Level(enum.Enum):
            LOW = 1
            HIGH = 2
        class Rule(typing.NamedTuple):
            level: Level
        RULE = Rule(Level(VALUE))
        def check(output):
            import json
            return f"{RULE!r:>4}" != json.dumps({**{}, "a": [*output]})
    """,
}


def render_template(name, value):
    return "import re\nfrom functools import partial\n" + textwrap.dedent(TEMPLATES[name]).replace("VALUE", str(value))


def run_function_check(check):
    suite = goldgate.Suite(cases=[{"input": "x y"}], targets=str.strip, checks=check)
    return next(goldgate.run(suite).results()).verdict.scores[0].fingerprint


def load_check(project, filename, source):
    return runpy.run_path(str(project.write(filename, source)))["check"]


@pytest.mark.parametrize("name", TEMPLATES)
def test_function_fingerprint_covers_code_and_values_but_not_position(project, name):
    original = run_function_check(load_check(project, "original.py", render_template(name, 1)))
    moved = run_function_check(load_check(project, "moved.py", "# comment\n\n" + render_template(name, 1)))
    changed = run_function_check(load_check(project, "changed.py", render_template(name, 2)))
    assert original == moved != changed


@pytest.mark.parametrize("name", ["body", "selected_lambda", "constant", "callable_object", "inherited_method"])
def test_function_without_source_has_distinct_fingerprint(name):
    fingerprints = []
    for value in (1, 1, 2):
        namespace = {}
        exec(render_template(name, value), namespace)
        fingerprints.append(run_function_check(namespace["check"]))
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


@pytest.mark.parametrize(
    "expression",
    [
        "jinja2.Template('VALUE')",
        "jinja2.Environment(loader=jinja2.DictLoader({'a': 'VALUE'}))",
        "ipaddress.ip_network('10.VALUE.0.0/16')",
        "textwrap.TextWrapper(width=VALUE)",
    ],
)
def test_function_fingerprint_covers_state_of_library_object(project, expression):
    source = f"import ipaddress, jinja2, textwrap\nBOUND = {expression}\ncheck = lambda output: bool(BOUND)"
    fingerprints = [
        run_function_check(load_check(project, f"check_{index}.py", source.replace("VALUE", value)))
        for index, value in enumerate("112")
    ]
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_clients_locks_and_loaded_templates_are_stable_between_processes(project):
    script = """
        import http.client, httpx, jinja2, logging, os, queue, random, sqlite3, tempfile, threading
        from goldgate.runtime.fingerprints.functions import FunctionHasher

        logging.getLogger(str(os.getpid()))
        with open("prompt.txt", "w") as file:
            file.write("{{ text }}")
        BOUND = [
            jinja2.Environment(loader=jinja2.FileSystemLoader(".")).get_template("prompt.txt"),
            httpx.Client(headers={"x-request-id": str(os.getpid())}), http.client.HTTPConnection("127.0.0.1"),
            threading.Lock(), threading.Event(), queue.Queue(), sqlite3.connect(":memory:"), random.Random(),
            tempfile.TemporaryDirectory(), logging.getLogger("check"), logging.getLogger().info, os.environ,
        ]
        print(FunctionHasher().hash_function(lambda output: bool(BOUND)))
    """
    command = [sys.executable, project.write("print_hash.py", script)]
    hashes = {subprocess.check_output(command, env={"PYTHONHASHSEED": seed}, cwd=project.directory) for seed in "12"}
    assert len(hashes) == 1


def test_formatting_comments_and_docstrings_are_ignored(project):
    compact = "def check(output): return 'a' in output"
    expanded = 'def check(\n  output,\n):\n  """Docstring."""\n  return (  # comment\n    "a" in output)'
    assert run_function_check(load_check(project, "a.py", compact)) == run_function_check(
        load_check(project, "b.py", expanded)
    )


def test_file_edited_after_import_does_not_describe_loaded_function(project):
    stale_check = load_check(project, "check.py", render_template("body", 1))
    current_check = load_check(project, "check.py", render_template("body", 2))
    assert run_function_check(stale_check) != run_function_check(current_check)


def test_notebook_cell_matches_module(project, monkeypatch):
    source = "import re\ndef check(output): return bool(re.search('x', output))\n"
    filename = str(project.directory / "kernel/1234.py")
    monkeypatch.setitem(linecache.cache, filename, (len(source), None, source.splitlines(keepends=True), filename))
    namespace = {"re": sys.modules["re"]}
    exec(compile("\n" + source.splitlines()[1], filename, "exec"), namespace)
    assert run_function_check(namespace["check"]) == run_function_check(load_check(project, "check.py", source))


@pytest.mark.parametrize(
    "source",
    [
        "import RULES\ndef check(output): return RULES.is_valid(output)",
        "def check(output):\n    from RULES import is_valid\n    return is_valid(output)",
    ],
)
def test_function_fingerprint_covers_imported_helper(project, monkeypatch, source):
    fingerprints = set()
    for verdict in (True, False):
        project.write(f"{verdict}/project_rules.py", f"def is_valid(output): return {verdict}")
        monkeypatch.syspath_prepend(project.directory / str(verdict))
        check = load_check(project, "check.py", source.replace("RULES", "project_rules"))
        fingerprints.add(run_function_check(check))
        del sys.modules["project_rules"]
    assert len(fingerprints) == 2


def test_state_changed_during_run_is_ignored_but_edit_between_runs_is_not():
    cache = {}
    words = ["x", "y"]
    call_count = 0

    def contains_all(output, words):
        nonlocal call_count
        call_count += 1
        assert output
        return cache.setdefault(output, all(word in output for word in words))

    fingerprints = {run_function_check(functools.partial(contains_all, words=words)) for _ in range(3)}
    assert (len(fingerprints), call_count) == (1, 3)
    words.pop()
    assert run_function_check(functools.partial(contains_all, words=words)) not in fingerprints


def test_checkout_path_and_credentials_are_ignored(project, monkeypatch):
    source = """
        import os, pathlib
        DATA, KEY = pathlib.Path(__file__).parent / "data", os.environ["JUDGE_API_KEY"]
        def check(output): return bool(DATA and KEY)
    """
    fingerprints = set()
    for checkout in ("laptop", "ci"):
        monkeypatch.setenv("JUDGE_API_KEY", f"dummy-key-{checkout}")
        fingerprints.add(run_function_check(load_check(project, f"{checkout}/check.py", source)))
    assert len(fingerprints) == 1


def test_function_fingerprint_is_independent_of_python_version_and_hash_seed(project):
    other_python = shutil.which("python3.15") or skip_missing_dependency("python3.15")
    for name in TEMPLATES:
        project.write(f"check_{name}.py", render_template(name, 1))
    run_uv("venv", "--python", other_python, "venv")
    run_uv("pip", "install", "--python", "venv", "--constraints", ROOT / "requirements-dev.txt", "msgspec")
    script = f"""
        from goldgate.runtime.fingerprints.functions import FunctionHasher
        for name in {list(TEMPLATES)}:
            print(name, FunctionHasher().hash_function(__import__("check_" + name).check))
    """
    script_path = project.write("print_hashes.py", script)
    hashes = [
        subprocess.check_output(
            [python, script_path], env={"PYTHONPATH": str(ROOT / "src"), "PYTHONHASHSEED": str(seed)}, text=True
        ).splitlines()
        for seed, python in enumerate([sys.executable, "venv/bin/python"])
    ]
    assert len(hashes[0]) == len(TEMPLATES)
    assert hashes[0] == hashes[1]


PYTHON_CHECK = "\ndef get_assert(output, context): return True"
JAVASCRIPT_CHECK = "\nexport default () => true;"
# The first file is the check, and the last is the imported file to edit.
IMPORT_LAYOUTS = {
    "sibling": {"checks/check.py": "import rules" + PYTHON_CHECK, "checks/rules.py": ""},
    "transitive": {
        "checks/check.py": "from lib import rules" + PYTHON_CHECK,
        "lib/rules.py": "from . import limits",
        "lib/limits.py": "from . import rules",
    },
    "package": {"check.py": "def unused():\n    import lib.rules" + PYTHON_CHECK, "lib/__init__.py": ""},
    "import_module": {"check.py": "import importlib\nimportlib.import_module('rules')" + PYTHON_CHECK, "rules.py": ""},
    "sys_path": {
        "checks/check.py": "import sys, pathlib\nROOT = pathlib.Path(__file__).parents[1]\n"
        "sys.path.insert(0, str(ROOT / 'lib'))\nimport rules" + PYTHON_CHECK,
        "lib/rules.py": "",
    },
    "es_module": {
        "check.mjs": "import './a.mjs';" + JAVASCRIPT_CHECK,
        "a.mjs": "export * from './lib/b.mjs';",
        "lib/b.mjs": "",
    },
    "commonjs": {"check.cjs": "require('./lib');\nmodule.exports = () => true;", "lib/index.js": ""},
    "json": {"check.cjs": "require('./words.json');\nmodule.exports = () => true;", "words.json": "[]"},
    "typescript": {"check.ts": "import './rules.js';" + JAVASCRIPT_CHECK, "rules.ts": ""},
    "subpath_import": {
        "check.mjs": "import '#lib/rules';" + JAVASCRIPT_CHECK,
        "package.json": '{"imports": {"#lib/*": "./lib/*.mjs"}}',
        "lib/rules.mjs": "",
    },
    "path_alias": {
        "check.ts": "const load = () => import('@/rules');" + JAVASCRIPT_CHECK,
        "tsconfig.json": '{"compilerOptions": {"paths": {"@/*": ["./src/*"]}, // comment\n}}',
        "src/rules.ts": "",
    },
    "workspace": {
        "check.mjs": "import 'workspace';" + JAVASCRIPT_CHECK,
        "workspace/package.json": '{"exports": {"import": "./main.mjs"}}',
        "workspace/main.mjs": "",
    },
}


def run_file_check(project, filename):
    check = {"type": "python" if filename.endswith(".py") else "javascript", "value": f"file://{filename}"}
    return project.run_result(checks=[check]).verdict.scores[0].fingerprint


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize("layout", IMPORT_LAYOUTS)
def test_file_fingerprint_covers_imported_project_files(project, layout):
    files = IMPORT_LAYOUTS[layout]
    for filename, content in files.items():
        project.write(filename, content)
    (project.directory / "node_modules").mkdir()
    (project.directory / "node_modules/workspace").symlink_to("../workspace")
    check_file, *_, imported_file = files
    original = run_file_check(project, check_file)
    project.write(imported_file, files[imported_file] + "\n1" if layout != "json" else "[1]")
    assert run_file_check(project, check_file) != original


def test_inline_python_fingerprint_covers_imported_project_files(project):
    fingerprints = set()
    for limit in (1, 100):
        project.write("rules.py", f"LIMIT = {limit}")
        check = {"type": "python", "value": "import rules\nreturn len(output) < rules.LIMIT"}
        fingerprints.add(project.run_result(checks=[check]).verdict.scores[0].fingerprint)
    assert len(fingerprints) == 2


@pytest.mark.usefixtures("node")
@pytest.mark.parametrize(
    ("filename", "source", "released_fingerprint"),
    [
        ("check.py", "import json, msgspec, goldgate" + PYTHON_CHECK, "4b9394ec5e3775c7"),
        (
            "check.mjs",
            "import 'node:fs';\nimport 'library';\n// import './unused.mjs';" + JAVASCRIPT_CHECK,
            "e888479124acff5e",
        ),
    ],
)
def test_file_without_project_imports_keeps_released_fingerprint(project, filename, source, released_fingerprint):
    project.write("node_modules/library/index.js", "")
    project.write("unused.mjs", "")
    project.write(filename, source)
    assert run_file_check(project, filename) == released_fingerprint


@pytest.mark.parametrize(
    "test_case",
    [
        {"assert": [{"type": "blocks-valid", "value": "python:validator:validate"}]},
        {"assert": [{"type": "blocks-valid", "value": f"exec: {sys.executable} validator.py"}]},
        {"assert": [{"type": "contains", "value": "a"}], "assertScoringFunction": "file://validator.py:score"},
    ],
)
def test_validator_and_scoring_function_cover_imported_project_files(project, test_case):
    project.write("validator.py", "import rules\ndef validate(text): return []\ndef score(scores, context): return 1")
    project.write_suite(prompts=["```yaml\na: 1\n```"], tests=[test_case])
    fingerprints = set()
    for limit in (1, 100):
        project.write("rules.py", f"LIMIT = {limit}")
        fingerprints.add(project.run().info.suites[0].fingerprint)
    assert len(fingerprints) == 2


def test_target_state_changed_during_run_keeps_system_version():
    prompts = []

    def record_prompt(prompt):
        prompts.append(prompt)
        return prompt

    suite = goldgate.Suite(cases=[{"input": "x"}], targets=record_prompt, checks=lambda output: True)
    versions = {next(goldgate.run(suite).results()).trial.request.variant.system_version for _ in range(2)}
    assert (len(versions), len(prompts)) == (1, 2)
