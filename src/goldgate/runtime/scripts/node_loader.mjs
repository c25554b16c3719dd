// Imports the user's modules. TypeScript goes through the project's tsx if it has one, and else through these hooks.
import { existsSync } from 'node:fs';
import { registerHooks } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { isEsModule, removeUnusedImports } from './node_imports.mjs';
import { compileTypeScript, explainSyntaxError, requireOptional } from './node_typescript.mjs';

const TYPESCRIPT = /\.[cm]?ts$/;
let isTsxRegistered = false;

registerHooks({ resolve: resolveImport, load: loadTypeScript });

export async function importModule(file) {
  if (TYPESCRIPT.test(file) && !isTsxRegistered) registerTsx(file);
  try {
    return await import(pathToFileURL(file));
  } catch (error) {
    throw explainSyntaxError(error);
  }
}

function registerTsx(file) {
  const commonJsApi = requireOptional('tsx/cjs/api', file);
  if (!commonJsApi) return;
  const moduleApi = requireOptional('tsx/esm/api', file);
  isTsxRegistered = true;
  commonJsApi.register();
  moduleApi.register();
}

// TypeScript lets an import leave out its extension, or write `.js` for a `.ts` file.
function resolveImport(specifier, context, next) {
  if (isTsxRegistered || !specifier.startsWith('.') || !TYPESCRIPT.test(context.parentURL ?? '')) {
    return next(specifier, context);
  }
  const suffixedPaths = ['.ts', '.js', '/index.ts', '/index.js'].map((suffix) => specifier + suffix);
  const candidates = /\.([cm]?[jt]s|json)$/.test(specifier) ? [specifier, specifier.replace(/js$/, 'ts')] : suffixedPaths;
  return next(candidates.find((name) => existsSync(new URL(name, context.parentURL))) ?? specifier, context);
}

function loadTypeScript(url, context, next) {
  if (isTsxRegistered || !url.startsWith('file:') || !TYPESCRIPT.test(url)) return next(url, context);
  const source = compileTypeScript(fileURLToPath(url));
  if (!url.endsWith('.mts') && !isEsModule(source)) return { format: 'commonjs', source, shortCircuit: true };
  return { format: 'module', source: removeUnusedImports(source), shortCircuit: true };
}
