// Whatever a user or the server says reaches the page through here, as a text node and never as markup.
export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (label, onclick, more) => element("button", { type: "button", onclick, ...more }, label);

/** A disclosure whose contents, which may be thousands of rows, are made when it is first opened. */
export function folded(summary, contents) {
  const made = element("details", {}, element("summary", {}, summary));
  made.addEventListener("toggle", () => contents().forEach((child) => made.append(child)), { once: true });
  return made;
}

/** A name that wraps after its underscores, and not in the middle of a word. */
export function name(text) {
  return element("bdi", {}, ...text.split(/(?<=[^_]_)/).flatMap((part) => [part, element("wbr")]));
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
