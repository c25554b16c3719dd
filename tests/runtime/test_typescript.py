"""TypeScript with each supported compiler and with none, and the required Node.js version."""

import pytest

from tests.support.project import ROOT, skip_missing_dependency

pytestmark = pytest.mark.usefixtures("node")

COMPILERS = ["tsx", "esbuild", "typescript"]
NON_ERASABLE_SYNTAX = {
    "enum": "enum Size { Small = 5 }\nconst size = Size.Small;",
    "parameter_property": "class Box { constructor(public size: number) {} }\nconst size = new Box(5).size;",
    "namespace": "namespace Limits { export const size = 5 }\nconst size = Limits.size;",
    "type_assertion": "const size = <number>5;",
    "decorator": "const five = () => () => 5;\nclass Box {\n@five get() {}\n}\nconst size = new Box().get()",
}
EXPORT = "\nexport default (output: string) => output.length === size;"


def create_check(reference):
    return {"type": "javascript", "value": f"file://{reference}"}


def install_compiler(directory, name):
    if name is None:
        return
    package_directory = ROOT / ".venv/node-packages/node_modules" / name
    if not package_directory.is_dir():
        skip_missing_dependency(f"the npm package {name}")
    (directory / "node_modules").mkdir(parents=True)
    (directory / "node_modules" / name).symlink_to(package_directory)


@pytest.mark.parametrize("compiler", [None, *COMPILERS])
def test_plain_typescript_loads(project, compiler):
    install_compiler(project.directory, compiler)
    project.write("lib/case.ts", "export const toUpper = (text: string): string => text.toUpperCase();")
    provider = """
        import { ApiProvider, ProviderResponse } from 'promptfoo';
        import { toUpper } from './lib/case';
        export default class Upper implements ApiProvider {
          async callApi(prompt: string): Promise<ProviderResponse> { return { output: toUpper(prompt) } }
        }
    """
    project.write("provider.ts", provider)
    project.write(
        "check.ts", "import { toUpper } from './lib/case.js';\nexport const isUpper = (o: string) => o === toUpper(o);"
    )
    result = project.run_result(providers=["file://provider.ts"], checks=[create_check("check.ts:isUpper")])
    assert (result.output.value, result.status) == ("HELLO", "passed")


IMPORT_FORMS = {
    "comment": "import {\n  LIMIT, // maximum length, in {characters}\n  /* , */ Rule,\n} from './limits';\nLIMIT;",
    "line_with_asterisk": "import { LIMIT } from './limits';\n`Rules:\n* at most ${LIMIT}\n// ${LIMIT}`;",
    "default_and_type": "import path, { ParsedPath } from 'node:path';\nlet parsed: ParsedPath;\npath.sep;",
    "type_in_text": "import { Rule } from './limits';\nlet rule: Rule = 'Rule'; // a Rule",
    "unused_default": "import Types, * as more from 'not-installed'\nlet value: Types | more.Value",
    "one_line": "import { Rule } from './limits'; import { LIMIT as $max } from './limits'; $max;",
    "import_in_comment": "// import the limit\nimport { LIMIT, Rule } from './limits'\nLIMIT",
    "import_in_template": "if (`\nimport { a } from 'b'`.length !== 22) throw new Error('rewritten');",
    "attributes": "import words from './words.json' with { type: 'json' };\nwords.length;",
}


def test_imports_of_plain_typescript_load_without_compiler(project):
    project.write("limits.ts", "export const LIMIT = 3;\nexport type Rule = string;")
    project.write("words.json", "[]")
    for name, source in IMPORT_FORMS.items():
        project.write(f"{name}.ts", source + "\nexport default () => true;")
    project.write("commonjs.ts", "const text: string = `\nexport default 1`;\nmodule.exports = () => true;")
    checks = [create_check(f"{name}.ts") for name in (*IMPORT_FORMS, "commonjs")]
    assert project.run_result(checks=checks).status == "passed"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.slow
def test_project_compiler_loads_non_erasable_syntax(project, compiler):
    install_compiler(project.directory, compiler)
    for name, source in NON_ERASABLE_SYNTAX.items():
        project.write(f"{name}.ts", source + EXPORT)
    project.write("commonjs.cts", "import path = require('node:path');\nexport = () => path.sep === '/';")
    references = [*(f"{name}.ts" for name in NON_ERASABLE_SYNTAX), "commonjs.cts"]
    assert project.run_result(checks=[create_check(reference) for reference in references]).status == "passed"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.slow
def test_javascript_can_import_non_erasable_syntax(project, compiler):
    install_compiler(project.directory, compiler)
    project.write("rules.ts", NON_ERASABLE_SYNTAX["enum"] + EXPORT)
    project.write("check.mjs", "export { default } from './rules.ts';")
    assert project.run_result(checks=[create_check("check.mjs")]).status == "passed"


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.slow
def test_compiler_is_resolved_from_each_file(project, compiler):
    install_compiler(project.directory / "package", compiler)
    project.write("plain.ts", "const size: number = 5;" + EXPORT)
    project.write("package/check.ts", NON_ERASABLE_SYNTAX["enum"] + EXPORT)
    assert project.run_result(checks=[create_check("plain.ts"), create_check("package/check.ts")]).status == "passed"


@pytest.mark.parametrize("syntax", NON_ERASABLE_SYNTAX)
@pytest.mark.slow
def test_missing_compiler_error_has_install_command(project, syntax):
    project.write("check.ts", NON_ERASABLE_SYNTAX[syntax] + EXPORT)
    assert "`npm install --save-dev tsx`" in project.get_suite_error(checks=[create_check("check.ts")])


@pytest.mark.parametrize("compiler", [None, *COMPILERS])
def test_syntax_error_reports_line(project, compiler):
    install_compiler(project.directory, compiler)
    project.write("check.ts", "enum Size { Small }\n\nconst size: = 5;" + EXPORT)
    message = project.get_suite_error(checks=[create_check("check.ts")])
    assert "SyntaxError" in message
    assert "check.ts:3" in message
    assert "npm install" not in message


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.slow
def test_runtime_error_reports_source_line(project, compiler):
    install_compiler(project.directory, compiler)
    project.write("check.ts", "enum Size { A, B, C }\nexport default () => { throw new Error(Size[0]) };")
    assert "Error: A (check.ts:2)" in project.run_result(checks=[create_check("check.ts")]).verdict.scores[0].reason


@pytest.mark.parametrize("command", ["run", "validate", "doctor"])
@pytest.mark.slow
def test_old_node_is_rejected(project, command):
    old_node = project.write("old-node", "#!/bin/sh\necho v24.1.0")
    old_node.chmod(0o755)
    project.write_suite(checks=[{"type": "javascript", "value": "true"}])
    process = project.run_cli(command, env={"GOLDGATE_NODE": str(old_node)})
    output = " ".join((process.stdout + process.stderr).split())
    assert process.returncode == 1
    assert "v24.1.0" in output
    assert "Install Node.js 26 or newer" in output
