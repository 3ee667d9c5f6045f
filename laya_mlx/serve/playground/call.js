// From what was typed to the call that is sent.
import { JsonError, Pairs, parse, write } from "./json.js";

// These begin as JSON does, unlike "[URGENT] my card", "[1] See below" or "{name} wrote".
const LIKE_JSON = /^\s*(\{\s*["'“‘]|\{[^]*\}\s*$|\[\s*(["'“‘{[]|(-?[\d.]+|true|false|null)?\s*(,|\]\s*$)))/;

export const looksLikeJson = (text) => LIKE_JSON.test(text);

/** A mistake in the field with the id `field`, at `offset` if it has a place. */
export class FieldError extends Error {
  constructor(message, field, offset) {
    super(message);
    Object.assign(this, { field, offset });
  }
}

export function readCall({ state, questions, model, plain }) {
  if (!state.trim()) throw new FieldError("State is empty. Write the text to ask about.", "state");
  const asJson = looksLikeJson(state) && !plain;
  return {
    state: asJson ? read(state, "state", "State looks like JSON, but at", " If it is not JSON, tick “Read as plain text”.") : state,
    questions: readQuestions(questions),
    model,
  };
}

function readQuestions(text) {
  const refuse = (message) => {
    throw new FieldError(message, "questions");
  };
  const questions = read(text.trim() ? text : "{}", "questions", "Questions, in the JSON at");
  if (!(questions instanceof Pairs)) {
    refuse('Questions must be an object with each question under its name, as in {"late": {"type": "noul", "instructions": "Is it late?"}}.');
  }
  if (!questions.pairs.length) refuse("There is no question. Add one, or pick an example.");
  for (const [id, question] of questions.pairs) {
    if (!id.trim()) refuse("A question has no name. Give it one.");
    const kind = question instanceof Pairs && question.get("criteria")?.length === 0 && question.get("type");
    if (kind === "choice" || kind === "score") refuse(`Question '${id}' has no ${kind === "score" ? "levels" : "options"}. Add some.`);
  }
  return questions;
}

function read(text, field, opening, closing = "") {
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof JsonError)) throw error;
    throw new FieldError(`${opening} ${error.message}.${closing}`, field, error.offset);
  }
}

export function fields({ state, questions, model }) {
  return [["model", model || "jev-latest"], ["state", state], ["questions", questions]];
}

export const explained = (call) => write(new Pairs([...fields(call), ["explain", true]]), { indent: "" });
