// JSON as it was typed. The browser's own parser reorders keys such as "2" and "1", drops a repeated key,
// rounds long numbers, and words its errors differently in each browser.

/** An object, as its [key, value] pairs in order. */
export class Pairs {
  constructor(pairs = []) {
    this.pairs = pairs;
  }

  get(key) {
    return this.pairs.find(([name]) => name === key)?.[1];
  }

  /** A value of undefined removes the key. */
  set(key, value) {
    const pair = this.pairs.find(([name]) => name === key);
    if (value === undefined) this.pairs = this.pairs.filter((other) => other !== pair);
    else if (pair) pair[1] = value;
    else this.pairs.push([key, value]);
  }
}

/** A number, as its digits. */
class Numeral {
  constructor(text) {
    this.text = text;
  }
}

export class JsonError extends Error {
  constructor(advice, text, offset) {
    const lines = text.slice(0, offset).split("\n");
    super(`line ${lines.length}, column ${lines.at(-1).length + 1}: ${advice}`);
    this.offset = offset;
  }
}

const MAX_DEPTH = 100; // the server's limit
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|\S/gs;

export const tokens = (text) => text.matchAll(TOKEN);

/** With `repeats`, an object may hold a key twice, as it does while a name is being typed in the form. */
export function parse(text, { repeats = false } = {}) {
  const found = tokens(text);
  let token, offset;
  const next = () => ({ 0: token, index: offset } = found.next().value ?? { index: text.length });
  const fail = (advice, at = offset) => {
    throw new JsonError(advice, text, at);
  };

  function expected(what) {
    if (token === undefined) fail(`it ends too soon; add ${what}`);
    if (token === '"') fail("this string has no closing quote");
    fail("'‘’“”".includes(token) ? 'use straight double quotes (")' : `expected ${what}`);
  }

  function items(closing, item) {
    const all = [];
    for (next(); token !== closing; ) {
      all.push(item());
      if (token === closing) break;
      if (token !== ",") expected(`a comma or ${closing}`);
      const comma = offset;
      next();
      if (token === closing) fail(`remove the comma before ${closing}`, comma);
    }
    return all;
  }

  function string() {
    try {
      return JSON.parse(token);
    } catch {
      fail("close this string on its line; inside it, write a line break as \\n, a tab as \\t and a backslash as \\\\");
    }
  }

  function pair(seen, depth) {
    if (!/^"./s.test(token)) expected("a key in double quotes");
    const key = string();
    if (seen.has(key) && !repeats) fail(`${token} is used twice; rename or remove one`);
    seen.add(key);
    next();
    if (token !== ":") expected("a colon");
    next();
    return [key, value(depth + 1)];
  }

  function value(depth) {
    if (depth > MAX_DEPTH) fail(`it is nested more than ${MAX_DEPTH} levels deep`);
    let read;
    if (token === "{") {
      const seen = new Set();
      read = new Pairs(items("}", () => pair(seen, depth)));
    } else if (token === "[") read = items("]", () => value(depth + 1));
    else if (/^"./s.test(token)) read = string();
    else if (/^-?\d/.test(token)) read = new Numeral(token);
    else if (["true", "false", "null"].includes(token)) read = JSON.parse(token);
    else expected("a value (text in double quotes, a number, true, false or null)");
    next();
    return read;
  }

  next();
  const whole = value(0);
  if (token !== undefined) fail("remove what follows the end, or move it inside");
  return whole;
}

/** Characters that could steer a terminal or reverse a line of pasted code are escaped. */
export const quoted = (text) =>
  JSON.stringify(text).replace(
    /[\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Indented JSON. Another language gives its own spelling of keys, or of true, false and null. */
export function write(value, style = {}, margin = "") {
  const { key = quoted, word = String, indent = "  " } = style;
  const inner = (item) => write(item, style, margin + indent);
  function block([opening, closing], lines) {
    if (!lines.length || !indent) return opening + lines.join(",") + closing;
    return `${opening}\n${lines.map((line) => margin + indent + line).join(",\n")}\n${margin}${closing}`;
  }
  if (value instanceof Pairs) return block("{}", value.pairs.map(([name, item]) => `${key(name)}: ${inner(item)}`));
  if (Array.isArray(value)) return block("[]", value.map(inner));
  if (value instanceof Numeral) return value.text;
  return typeof value === "string" ? quoted(value) : word(value);
}
