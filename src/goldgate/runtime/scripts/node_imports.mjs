// Removes the imports that only name types, as a TypeScript compiler does. Node.js would try to import them.
//
// Patterns only propose candidates. Node's own parser decides whether one is code, or text in a comment or a literal.
import { stripTypeScriptTypes } from 'node:module';

const ILLEGAL_CHARACTER = '¬';
const COMMENT = String.raw`//.*\n|/\*(?:[^*]|\*(?!/))*\*/`;
const STRING = String.raw`'[^'\n]*'|"[^"\n]*"`;
const GAP = String.raw`(?:\s|${COMMENT})*`;
const NAME_CHARACTER = String.raw`[\p{ID_Continue}$]`;
const NAME = `${NAME_CHARACTER}+(?!${NAME_CHARACTER})`;
const IMPORT_STATEMENT = new RegExp(
  String.raw`import(?!${NAME_CHARACTER})${GAP}(?:(?<defaultName>${NAME})${GAP}(?:,${GAP})?)?` +
    String.raw`(?:\{(?<specifiers>(?:${COMMENT}|${STRING}|[^}/'"])*)\}${GAP}|\*${GAP}as${GAP}(?<namespace>${NAME})${GAP})?` +
    String.raw`from${GAP}(?<origin>(?:${STRING})(?:\s*with\s*\{[^}]*\})?)`,
  'uy',
);
const MODULE_KEYWORD = /(?<![\w$.])(?:import|export)(?=\s*[{*'"/]|\s+[^\s:(.=,;}])/g;

/** Return whether `source` has a static `import` or an `export`. */
export function isEsModule(source) {
  return source.matchAll(MODULE_KEYWORD).some((keyword) => isCode(source, keyword.index));
}

/** Return the JavaScript `source` without the imported names that its code never uses. Line numbers are preserved. */
export function removeUnusedImports(source) {
  const statements = findImportStatements(source);
  const body = replaceStatements(source, statements, () => ';');
  const isUsed = (name) => isNameUsed(body, name);
  return replaceStatements(source, statements, (statement) => formatUsedImports(statement, isUsed));
}

function findImportStatements(source) {
  const statements = [];
  for (const { index } of source.matchAll(MODULE_KEYWORD)) {
    IMPORT_STATEMENT.lastIndex = index;
    const statement = IMPORT_STATEMENT.exec(source);
    if (statement && isCode(source, index)) statements.push(statement);
  }
  return statements;
}

function replaceStatements(source, statements, getReplacement) {
  return statements.reduceRight((text, statement) => {
    const lineBreaks = statement[0].replace(/[^\n]/g, '');
    const end = statement.index + statement[0].length;
    return text.slice(0, statement.index) + getReplacement(statement) + lineBreaks + text.slice(end);
  }, source);
}

/** Return the import `statement` on one line with only the names that satisfy `isUsed`, or an empty statement. */
function formatUsedImports(statement, isUsed) {
  const { defaultName, namespace, specifiers = '', origin } = statement.groups;
  const usedSpecifiers = specifiers
    .replace(new RegExp(`(${STRING})|${COMMENT}`, 'g'), '$1 ')
    .split(',')
    .map((specifier) => specifier.trim().split(/\s+/))
    .filter((words) => words[0] && isUsed(words.at(-1)))
    .map((words) => words.join(' '));
  const clauses = [
    defaultName && isUsed(defaultName) && defaultName,
    namespace && isUsed(namespace) && `* as ${namespace}`,
    usedSpecifiers.length && `{ ${usedSpecifiers.join(', ')} }`,
  ].filter(Boolean);
  return clauses.length ? `import ${clauses.join(', ')} from ${origin.replaceAll('\n', ' ')};` : ';';
}

function isNameUsed(source, name) {
  const pattern = new RegExp(`(?<!${NAME_CHARACTER})${RegExp.escape(name)}(?!${NAME_CHARACTER})`, 'gu');
  const probe = source.replace(pattern, ILLEGAL_CHARACTER);
  return probe !== source && !canParse(probe);
}

function isCode(source, index) {
  return !canParse(source.slice(0, index) + ILLEGAL_CHARACTER + source.slice(index));
}

function canParse(source) {
  try {
    stripTypeScriptTypes(source);
    return true;
  } catch {
    return false;
  }
}
