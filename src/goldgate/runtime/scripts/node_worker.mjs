// Calls the user's JavaScript functions, one JSON line in and one out. Calls overlap, as they do in promptfoo.
// The protocol uses its own socket, so that the user's code can use stdin and stdout.
import { Socket } from 'node:net';
import { basename } from 'node:path';
import { createInterface } from 'node:readline';
import { importModule } from './node_loader.mjs';

const MISSING_MODULE_CODES = ['ERR_MODULE_NOT_FOUND', 'MODULE_NOT_FOUND'];
const AsyncFunction = (async () => {}).constructor;
const channel = new Socket({ fd: Number(process.env.GOLDGATE_CHANNEL), readable: true, writable: true });
const functions = new Map();

function compileInline({ source, parameters }) {
  const buildFunction = (body) => new AsyncFunction(...parameters, body);
  const code = source.trim().replace(/;+$/, '');
  try {
    const expression = buildFunction(`return (${code}\n)`);
    return async (...values) => {
      const result = await expression(...values);
      return typeof result === 'function' ? result(...values) : result;
    };
  } catch {
    // Not one expression. On one line, statements may lead up to a last expression.
    for (let splitIndex = code.lastIndexOf(';'); splitIndex > 0 && !code.includes('\n'); splitIndex = code.lastIndexOf(';', splitIndex - 1)) {
      try {
        return buildFunction(`${code.slice(0, splitIndex)}; return (${code.slice(splitIndex + 1)}\n)`);
      } catch {}
    }
    return buildFunction(source);
  }
}

async function loadExport({ file, name, role, options }) {
  const module = await importModule(file);
  const defaultExport = module.default?.default ?? module.default ?? module;
  const exportedValue = name ? (module[name] ?? module.default?.[name]) : defaultExport;
  if (role === 'tests' && Array.isArray(exportedValue)) return () => serializeFunctions(exportedValue);
  if (role === 'provider') {
    const provider = exportedValue?.prototype && /^class\b|this\./.test(exportedValue.toString()) ? new exportedValue(options) : exportedValue;
    if (typeof provider?.callApi === 'function') {
      const signal = new AbortController().signal;
      return (prompt, _, context) => provider.callApi(prompt, { ...context, logger: console }, { abortSignal: signal });
    }
    if (typeof exportedValue === 'function') return (prompt, _, context) => exportedValue(prompt, { ...context, config: options.config });
  }
  if (typeof exportedValue !== 'function') {
    const names = Object.keys({ ...module, ...module.default }).filter((key) => key !== 'module.exports');
    throw `it exports no function ${name ? `\`${name}\`` : 'by default'}. It exports: ${names.join(', ') || 'nothing'}`;
  }
  if (role === 'tests') return async (...values) => serializeFunctions(await exportedValue(...values));
  if (role === 'hook') {
    return async (first, second) => {
      const context = typeof first === 'string' ? second : first;
      return serializeFunctions((await exportedValue(first, second)) ?? context);
    };
  }
  return exportedValue;
}

// A test may hold a function as a check or a transform. Its source is sent to Goldgate, without its closure.
const serializeFunctions = (value) =>
  JSON.parse(JSON.stringify(value, (_, item) => (typeof item === 'function' ? item.toString() : item)) ?? 'null');

// In promptfoo a provider is an object with an `id` method.
function addProviderMethods(context) {
  const id = context?.provider?.id;
  if (typeof id === 'string') context.provider.id = Object.assign(() => id, { toString: () => id, toJSON: () => id });
  return context;
}

async function handleRequest({ key, code, arguments: values }) {
  if (code && !functions.has(key)) functions.set(key, code.source == null ? await loadExport(code) : compileInline(code));
  if (!values) return {};
  const startTime = performance.now();
  // The first argument of a transform or a check is the output, which is passed unchanged.
  const value = await functions.get(key)(...values.map((item, index) => (index || values.length === 1 ? addProviderMethods(item) : item)));
  return { value, ms: performance.now() - startTime };
}

function describeError(error) {
  if (!(error instanceof Error)) return String(error);
  const frames = [...(error.stack ?? '').matchAll(/(?:file:\/\/)?(\/[^\s():?]+)[^\s():]*:(\d+)/g)];
  const userFrame = frames.find(([, file]) => !/node_modules|node_(worker|loader|imports|typescript)/.test(file) && /\.[cm]?[jt]s$/.test(file));
  return `${error.name}: ${error.message}${userFrame ? ` (${basename(userFrame[1])}:${userFrame[2]})` : ''}`;
}

// Half of a surrogate pair, as left by slicing an emoji, is not valid text.
const replaceLoneSurrogates = (json) => json.replace(/\\\\|\\ud[89a-f][0-9a-f]{2}/g, (escape) => (escape.length > 2 ? '\ufffd' : escape));

async function sendResponse(request) {
  let response;
  try {
    response = JSON.stringify({ id: request.id, ...(await handleRequest(request)) });
  } catch (error) {
    const kind = MISSING_MODULE_CODES.includes(error?.code) ? 'missing_module' : null;
    response = JSON.stringify({ id: request.id, error: describeError(error), error_kind: kind });
  }
  if (!channel.writableCorked) {
    channel.cork();
    setImmediate(() => channel.uncork());
  }
  channel.write(`${response.includes('\\ud') ? replaceLoneSurrogates(response) : response}\n`);
}

// An unhandled rejection from one call must not fail the others.
process.on('unhandledRejection', (error) => console.error(error));
createInterface({ input: channel, crlfDelay: Infinity })
  .on('line', (line) => sendResponse(JSON.parse(line)))
  .on('close', () => process.exit(0));
channel.on('error', () => process.exit(0));
