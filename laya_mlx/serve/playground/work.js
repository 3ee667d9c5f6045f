// What the user has typed, kept in the browser, with the versions that were replaced.
// Each tab has its own copy, so two tabs do not overwrite each other; a new tab opens on the latest.
const ITEM = `laya-mlx.work.1:${location.pathname}`;
const STORES = ["sessionStorage", "localStorage"];
const MOST_VERSIONS = 30;
const BLANK = { state: "", questions: "", model: "", plain: false, example: "" };

let { versions, at } = STORES.map(read).find(Boolean) ?? { versions: [BLANK], at: 0 };
const erased = new WeakSet(); // Undo can reach these until the page closes, but they are not stored

/** False when the browser refused to store the latest change. */
export let saved = true;
export const current = () => versions[at];
const isTyped = () => !current().example && Boolean(current().state || current().questions);
export const canStep = (by) => at + by in versions;

export function edit(changes) {
  versions[at] = { ...current(), example: "", ...changes };
  save();
}

/** Keep the present version for Undo, unless it is blank, or one example gives way to another. */
export function replace(changes) {
  if (isTyped() || (current().example && !changes.example)) {
    versions.splice(at, 0, current());
    if (versions.length > MOST_VERSIONS && at > 0) versions.shift();
    else at += 1;
  }
  edit(changes);
}

export function step(by) {
  at += by;
  versions[at] = { ...current() }; // no longer among the erased
  save();
}

export function clear() {
  versions.forEach((version) => erased.add(version));
  replace(BLANK);
  for (const store of STORES) attempt(() => window[store].removeItem(ITEM));
}

function save() {
  const kept = versions.filter((version) => !erased.has(version));
  saved = STORES.map((store) => put(store, kept) || put(store, [current()])).every(Boolean) || !isTyped();
}

function put(store, some) {
  return attempt(() => {
    window[store].setItem(ITEM, JSON.stringify({ versions: some, at: some.indexOf(current()) }));
    return true;
  });
}

function read(store) {
  return attempt(() => {
    const { versions, at } = JSON.parse(window[store].getItem(ITEM));
    return versions[at] && { versions: versions.map((version) => ({ ...BLANK, ...version })), at };
  });
}

/** Storage throws when it is full or switched off. */
export function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}
