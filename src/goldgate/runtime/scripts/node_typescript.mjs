// Converts TypeScript to JavaScript. Node.js strips types; any other syntax needs a compiler from the user's project.
import { readFileSync } from 'node:fs';
import { createRequire, setSourceMapsSupport, stripTypeScriptTypes } from 'node:module';
import { basename } from 'node:path';

const INSTALL_HINT = 'Run `npm install --save-dev tsx` in this project (esbuild and typescript also work)';
// Type stripping accepts decorators and `accessor` fields, which Node.js cannot run. This can also match in a string.
const DECORATOR = /^\s*(export\s+)?@[\w$(]|\baccessor\s+[\w$#]+\s*[=;]/m;
let uncompiledDecoratorFile;

/** Return the package `name` as `importer` resolves it, or undefined if it is not installed. */
export function requireOptional(name, importer) {
  const path = resolveOptional(name, importer);
  return path && createRequire(importer)(path);
}

function resolveOptional(name, importer) {
  try {
    return createRequire(importer).resolve(name);
  } catch (error) {
    if (!['MODULE_NOT_FOUND', 'ERR_PACKAGE_PATH_NOT_EXPORTED'].includes(error.code)) throw error;
  }
}

export function compileTypeScript(file) {
  const source = readFileSync(file, 'utf8');
  let stripped;
  try {
    stripped = stripTypeScriptTypes(source, { sourceUrl: file });
  } catch (error) {
    if (error.code !== 'ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX') throw error;
    const compiled = runProjectCompiler(file, source);
    if (compiled !== undefined) return compiled;
    const location = basename(error.stack.split('\n')[0]);
    throw `${location} needs a TypeScript compiler: ${error.message.replace(/\.$/, '')}. ${INSTALL_HINT}`;
  }
  if (!DECORATOR.test(stripped)) return stripped;
  const compiled = runProjectCompiler(file, source);
  if (compiled === undefined) uncompiledDecoratorFile = file;
  return compiled ?? stripped;
}

/** Return `error`, with the install command if a decorator may have caused it. */
export function explainSyntaxError(error) {
  if (error?.name === 'TransformError') error.name = 'SyntaxError'; // from tsx
  else if (error instanceof SyntaxError && uncompiledDecoratorFile && !error.code) {
    return `${error}. The decorators in ${basename(uncompiledDecoratorFile)} need a TypeScript compiler. ${INSTALL_HINT}`;
  }
  return error;
}

/** Return the JavaScript for `file`, or undefined if its project has no compiler. */
function runProjectCompiler(file, source) {
  setSourceMapsSupport(true);
  // tsx depends on esbuild, which some package managers expose only to tsx.
  const esbuild = requireOptional('esbuild', resolveOptional('tsx', file) ?? file);
  if (esbuild) {
    const options = { entryPoints: [file], write: false, target: 'es2024', sourcemap: 'inline', logLevel: 'silent' };
    return esbuild.buildSync(options).outputFiles[0].text;
  }
  // TypeScript 7 has `transpileModule` on a client of its native compiler. Earlier versions export the function.
  const nativeApi = requireOptional('typescript/sync', file);
  const compiler = nativeApi ? new nativeApi.API() : requireOptional('typescript', file);
  if (!compiler?.transpileModule) return undefined;
  try {
    const { ModuleKind, ScriptTarget } = nativeApi ? { ...requireOptional('typescript/ast', file), ...nativeApi } : compiler;
    const compilerOptions = { module: ModuleKind.Preserve, target: ScriptTarget.ES2022, inlineSourceMap: true };
    return compiler.transpileModule(source, { fileName: file, compilerOptions }).outputText;
  } finally {
    if (nativeApi) compiler.close();
  }
}
