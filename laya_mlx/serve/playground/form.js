// The questions as a form. The JSON text is the only record: the form is drawn from it and writes it back,
// and leaves alone whatever it has no field for.
import { $, button, count, element, folded } from "./dom.js";
import { JsonError, Pairs, parse, write } from "./json.js";

const KINDS = { choice: "Choice", score: "Score", noul: "Yes or no" };
const MOST_UNFOLDED = 8;
const DESCRIPTION = { tag: "textarea", rows: 1, className: "description" };
let questions, report;

/** `onChange(text, replaces)` gets the JSON after each edit; `replaces` if that edit drops something typed. */
export function drawForm(text, onChange) {
  report = onChange;
  try {
    questions = parse(text.trim() ? text : "{}", { repeats: true });
  } catch (error) {
    if (!(error instanceof JsonError)) throw error;
    return $("form").replaceChildren(notice(`The JSON has a mistake at ${error.message}.`));
  }
  if (questions instanceof Pairs) draw();
  else $("form").replaceChildren(notice("The JSON must be an object with each question under its name."));
}

const notice = (text) => element("p", { className: "notice" }, `${text} Change it in the JSON view.`);
const changed = (replaces = false) => report(write(questions), replaces);
const fields = (...children) => element("div", { className: "fields" }, ...children);

function draw() {
  const adders = Object.entries(KINDS).map(([kind, label]) => button(`+ ${label}`, () => add(kind)));
  $("form").replaceChildren(...questions.pairs.map(card), element("div", { className: "buttons" }, ...adders));
}

function add(kind) {
  let number = questions.pairs.length + 1;
  while (questions.get(`question_${number}`) !== undefined) number += 1;
  const question = new Pairs([["type", kind], ["instructions", ""]]);
  if (kind !== "noul") question.set("criteria", []);
  questions.pairs.push([`question_${number}`, question]);
  changed();
  const added = card(questions.pairs.at(-1));
  $("form").lastChild.before(added);
  added.querySelector("textarea").focus();
}

/** A value that is not text, such as a description written as an object, is shown but not edited here. */
function input(label, value, set, { tag = "input", ...more } = {}) {
  const readOnly = typeof (value ?? "") !== "string";
  const made = element(tag, { ariaLabel: label, placeholder: label, dir: "auto", readOnly, ...more });
  made.value = readOnly ? write(value, { indent: "" }) : (value ?? "");
  if (readOnly) made.title = "Change this in the JSON view";
  made.oninput = () => {
    set(made.value);
    changed();
  };
  return made;
}

function card(entry) {
  const [id, question] = entry;
  const name = input("Name", id, (text) => (entry[0] = text), { className: "name" });
  const remove = button("Remove", () => {
    questions.pairs = questions.pairs.filter((other) => other !== entry);
    changed(true);
    made.remove();
  });
  const made = element("fieldset", { ariaLabel: "Question" });
  if (!fits(question)) {
    made.append(fields(name, remove), notice("This is not a choice, a score or a yes or no as the form knows them."));
    return made;
  }
  const kind = element("select", { ariaLabel: "Type" }, ...Object.entries(KINDS).map(([value, label]) => new Option(label, value)));
  kind.value = question.get("type");
  const options = () => (kind.value === "noul" ? sides(question) : list(question));
  const earlier = new Map(); // the question as it was under each type, so that a change of type loses nothing
  kind.onchange = () => {
    convert(question, kind.value, earlier);
    changed(true);
    made.lastChild.replaceWith(options());
  };
  const wording = input("Instructions", question.get("instructions"), (text) => question.set("instructions", text), {
    tag: "textarea",
    rows: 2,
    placeholder: "Instructions: the question, in words",
  });
  made.append(fields(name, kind, remove), wording, options());
  return made;
}

function fits(question) {
  if (!(question instanceof Pairs) || !Object.hasOwn(KINDS, question.get("type"))) return false;
  const [kind, criteria] = [question.get("type"), question.get("criteria") ?? null];
  if (Array.isArray(criteria)) return kind !== "noul";
  return criteria === null || (criteria instanceof Pairs && kind !== "score");
}

/** A choice's or a score's criteria, as [label, description] rows. */
function rowsOf(question) {
  const criteria = question.get("criteria") ?? [];
  return criteria instanceof Pairs ? criteria.pairs.map((pair) => [...pair]) : criteria.map((label) => [label, null]);
}

const labelsOf = (question) => rowsOf(question).map(([label]) => label);

/** A type gets back what it had, unless its labels have been edited since under another type. */
function convert(question, kind, earlier) {
  const left = new Pairs(question.pairs.map((pair) => [...pair]));
  earlier.delete(left.get("type"));
  earlier.set(left.get("type"), left);
  const listed = [...earlier.values()].findLast((one) => one.get("type") !== "noul");
  const labels = listed ? labelsOf(listed) : [];
  const before = earlier.get(kind);
  const restored = before && (kind === "noul" || write(labelsOf(before)) === write(labels)) ? before : new Pairs();
  question.set("type", kind);
  question.set("criteria", restored.get("criteria") ?? (kind === "noul" ? undefined : labels));
  for (const key of ["labels", "option_order", "aggregate"]) question.set(key, restored.get(key));
}

function list(question) {
  const isChoice = question.get("type") === "choice";
  const noun = isChoice ? "option" : "level";
  const rows = rowsOf(question);
  while (rows.length < 2) rows.push(["", null]);
  const box = element("div", { className: "options" });

  function store() {
    const filled = rows.filter(([label, description]) => label !== "" || description);
    const described = filled.some(([, description]) => description);
    const pairs = () => filled.map(([label, description]) => [typeof label === "string" ? label : write(label), description]);
    question.set("criteria", described ? new Pairs(pairs()) : filled.map(([label]) => label));
  }

  function line(row) {
    function cell(label, column, more) {
      function set(text) {
        row[column] = text;
        store();
      }
      return input(label, row[column], set, more);
    }
    function remove() {
      rows.splice(rows.indexOf(row), 1);
      store();
      changed(true);
      made.remove();
    }
    const cells = isChoice ? [cell("Option", 0), cell("It means…", 1, DESCRIPTION)] : [cell("Level", 0)];
    const made = fields(...cells, button("×", remove, { ariaLabel: `Remove this ${noun}` }));
    return made;
  }

  function extend() {
    rows.push(["", null]);
    box.appendChild(line(rows.at(-1))).firstChild.focus();
  }

  function contents() {
    box.append(...rows.map(line));
    return [box, button(`Add ${noun}`, extend)];
  }

  if (rows.length > MOST_UNFOLDED) return folded(count(rows.length, noun), contents);
  return element("div", {}, !isChoice && element("small", {}, "Levels, from low to high"), ...contents());
}

function sides(question) {
  const criteria = question.get("criteria") ?? new Pairs();
  function side(key, label) {
    function set(text) {
      criteria.set(key, text || undefined);
      question.set("criteria", criteria.pairs.length ? criteria : undefined);
    }
    return input(label, criteria.get(key), set, DESCRIPTION);
  }
  return fields(side("true", "Yes means…"), side("false", "No means…"));
}
