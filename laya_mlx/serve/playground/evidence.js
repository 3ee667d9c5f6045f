// Find the passage that decided an answer in the state as it was typed, and mark it there.
import { $, element } from "./dom.js";
import { tokens } from "./json.js";

// One character of a JSON string, escaped or not.
const CHARACTER = /\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|./gisu;

/** The server counts code points: of a text, or of JSON as Python writes it. JavaScript counts UTF-16 units. */
export function locate(typed, isJson, [first, last]) {
  let [counted, start] = [0, undefined];
  for (const [offset, size, length] of isJson ? jsonPieces(typed) : textPieces(typed)) {
    counted += length;
    if (counted > first) start ??= offset;
    if (counted >= last) return [start ?? offset, offset + size];
  }
  return [start ?? 0, typed.length];
}

// A piece is its offset and size as typed, and its length to the server.
function* textPieces(text) {
  for (const { 0: character, index } of text.matchAll(/./gsu)) yield [index, character.length, 1];
}

function* jsonPieces(text) {
  for (const { 0: token, index } of tokens(text)) {
    if (!token.startsWith('"')) yield [index, token.length, pythonLength(token)];
    else for (const { 0: one, index: inner } of token.matchAll(CHARACTER)) yield [index + inner, one.length, escapedLength(one)];
  }
}

function escapedLength(character) {
  if (!character.startsWith("\\")) return 1;
  const meant = JSON.parse(`"${character}"`);
  return meant > "\x7f" ? 1 : JSON.stringify(meant).length - 2;
}

function pythonLength(token) {
  if (token === "," || token === ":") return 2;
  if (!/^-?\d+[.eE]/.test(token)) return token === "-0" ? 1 : token.length;
  const [number, sign] = [Math.abs(token), token.startsWith("-") ? 1 : 0];
  if (number && (number < 1e-4 || number >= 1e16)) return sign + number.toExponential().replace(/(e.)(\d)$/, "$10$2").length;
  return sign + String(number).length + (Number.isInteger(number) ? ".0".length : 0);
}

/** Mark spans of the State field and scroll the field to the first; with none, remove the marks. */
export function highlight(spans = []) {
  if (!spans.length) return $("highlight").replaceChildren();
  const text = $("state").value;
  const ordered = spans.toSorted((a, b) => a[0] - b[0]);
  const pieces = ordered.flatMap((span, place) => [
    element("mark", {}, text.slice(...span)),
    text.slice(span[1], ordered[place + 1]?.[0]),
  ]);
  $("highlight").replaceChildren(text.slice(0, ordered[0][0]), ...pieces, "\n");
  $("state").scrollTop = pieces[0].offsetTop - $("state").clientHeight / 4;
  follow();
}

const follow = () => ($("highlight").scrollTop = $("state").scrollTop);
$("state").addEventListener("scroll", follow);
