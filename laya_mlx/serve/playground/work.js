// What the user has typed, with the versions that Undo and Redo step through.
// A tab changes only versions that it made itself, so it can never overwrite another tab's.
import { attempt, dropFirstFormat, erase, firstFormat, store, stored, watch } from "./storage.js";

const TAB_ITEM = `laya-mlx.tab:${location.pathname}`; // in session storage; it holds no text
const BLANK = { state: "", questions: "", model: "", plain: false, example: "" };
const versions = stored();
const own = new Set(); // the ids of the versions that this tab made
const erased = new Set(); // Undo can reach these until the page closes, but they are not stored
let at;

/** False when the browser refused to store the latest change. */
export let saved = true;
/** True from Clear until any tab stores something again. */
export let isErased = false;
export const current = () => versions[at];
export const canStep = (by) => at + by in versions;
const isTyped = ({ example, state, questions }) => !example && Boolean(state || questions);

export function edit(changes) {
  if (!own.has(current().id)) return replace(changes);
  versions[at] = { ...current(), example: "", cleared: false, ...changes };
  save();
}

/** Keep the present version for Undo, unless it is blank, or one example gives way to another. */
export function replace(changes) {
  const version = made({ ...current(), example: "", cleared: false, ...changes });
  if (isTyped(current()) || (current().example && !changes.example)) versions.splice(++at, 0, version);
  else versions[at] = version;
  save();
}

/** To redo a Clear erases again. */
export function step(by) {
  at += by;
  if (by > 0 && current().cleared) return clear();
  if (erased.delete(current().id)) own.add(current().id);
  save();
}

export function clear() {
  erase();
  forget();
}

/** `listener` hears when another tab stores or erases work. What one tab erases, all stop showing. */
export function onOtherTab(listener) {
  watch((wasErased) => {
    if (wasErased) forget();
    else isErased = false;
    listener(wasErased);
  });
}

function forget() {
  for (const { id } of versions) erased.add(id);
  replace({ ...BLANK, cleared: true });
  isErased = true;
}

function made(fields) {
  const version = { ...BLANK, ...fields, id: crypto.getRandomValues(new Uint32Array(2)).join("-") };
  own.add(version.id);
  return version;
}

function save() {
  current().time = Date.now();
  const changed = versions.filter(({ id }) => own.has(id) && !erased.has(id));
  const byId = new Map([...stored(), ...changed].map((version) => [version.id, version]));
  saved = store([...byId.values()].filter(isTyped));
  isErased = false;
  remember();
}

function remember() {
  const { id, example } = current();
  attempt(() => sessionStorage.setItem(TAB_ITEM, JSON.stringify({ id, example, own: [...own] })));
}

/** A tab opens on what it showed before. A new one opens on the work that was last shown in any. */
function open() {
  const tab = attempt(() => JSON.parse(sessionStorage.getItem(TAB_ITEM)));
  // A duplicated tab gets a copy of session storage, so only a reload shows that these are still its own.
  if (performance.getEntriesByType("navigation")[0]?.type === "reload") tab?.own.forEach((id) => own.add(id));
  const latest = Math.max(...versions.map(({ time = 0 }) => time));
  at = versions.findLastIndex(({ id, time = 0 }) => (tab ? id === tab.id : time === latest));
  if (at < 0) at = versions.push(made({ example: tab?.example ?? "" })) - 1;
  remember();
}

function takeInFirstFormat(lists) {
  if (!isTyped(current())) versions.pop();
  const same = (one) => (other) => one.state === other.state && one.questions === other.questions;
  for (const version of lists.flatMap((list) => list.versions)) {
    if (!versions.some(same(version))) versions.push(made(version));
  }
  at = versions.findLastIndex(same(lists.at(-1).shown ?? versions.at(-1)));
  const restore = dropFirstFormat(); // first, since both formats together may not fit
  save();
  if (!saved) restore();
}

open();
const earlier = firstFormat();
if (earlier.length) takeInFirstFormat(earlier);
