// The versions of the user's work that the browser keeps. All tabs share one list in local storage.
const ITEM = `laya-mlx.work.2:${location.pathname}`;
const FIRST_FORMAT = `laya-mlx.work.1:${location.pathname}`;
const MOST_VERSIONS = 100;

/** Storage throws when it is full or switched off. */
export function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** Oldest first. */
export function stored() {
  const { texts, versions } = attempt(() => JSON.parse(localStorage.getItem(ITEM))) ?? { versions: [] };
  return versions.map((version) => ({ ...version, state: texts[version.state], questions: texts[version.questions] }));
}

/** Says whether there was room. A text is stored once, however many versions hold it. */
export function store(all) {
  const kept = [...all];
  while (kept.length > MOST_VERSIONS) {
    const hasLaterCopy = ({ state }, place) => kept.findLastIndex((other) => other.state === state) > place;
    kept.splice(Math.max(0, kept.findIndex(hasLaterCopy)), 1);
  }
  const texts = [...new Set(kept.flatMap(({ state, questions }) => [state, questions]))];
  const versions = kept.map((one) => ({ ...one, state: texts.indexOf(one.state), questions: texts.indexOf(one.questions) }));
  const written = attempt(() => {
    if (kept.length || localStorage.getItem(ITEM)) localStorage.setItem(ITEM, JSON.stringify({ texts, versions }));
    return true;
  });
  return written ?? !kept.length;
}

export function erase() {
  attempt(() => localStorage.removeItem(ITEM));
  dropFirstFormat();
}

/** `listener(erased)` hears of every change that another tab makes. */
export function watch(listener) {
  addEventListener("storage", ({ key, newValue }) => key === ITEM && listener(newValue === null));
}

/** The first format had a list for the browser and one for each tab. Each comes with the version that it showed. */
export function firstFormat() {
  const lists = ["localStorage", "sessionStorage"].map((name) => attempt(() => JSON.parse(window[name].getItem(FIRST_FORMAT))));
  return lists.filter(Boolean).map(({ versions, at }) => ({ versions, shown: versions[at] }));
}

/** Remove the first format, and return a function that puts it back. */
export function dropFirstFormat() {
  const removed = ["localStorage", "sessionStorage"].map((name) => {
    const text = attempt(() => window[name].getItem(FIRST_FORMAT));
    attempt(() => window[name].removeItem(FIRST_FORMAT));
    return () => text && attempt(() => window[name].setItem(FIRST_FORMAT, text));
  });
  return () => removed.forEach((restore) => restore());
}
