// Open the page, run a call, and say how it stands: waiting, failed, answered or out of date.
import { explained, FieldError, readCall } from "./call.js";
import { drawCode } from "./code.js";
import { $ } from "./dom.js";
import { editor, fillBlanks, offer, pointAt } from "./editor.js";
import { highlight } from "./evidence.js";
import { drawResult, summary } from "./results.js";
import * as server from "./server.js";
import * as work from "./work.js";

const TICK_MS = 400; // a quicker call shows no progress
let running; // the AbortController of what the page is waiting for
let answered; // the work whose result is shown
let afterUnlock, connected;

const say = (text) => ($("status").textContent = text);

async function connect(signal) {
  const setup = await server.describe(signal, () => say("The models are loading…"));
  $("unlock").hidden = true;
  offer(setup);
  if (!connected) fillBlanks();
  connected = true;
  return setup;
}

async function open(signal) {
  await connect(signal);
  if (work.current().example) await run(signal);
  else say("Press Run for the answers.");
}

async function run(signal) {
  say("Running…");
  const setup = await connect(signal);
  const typed = work.current();
  const call = readCall(typed);
  say("Running…");
  const started = performance.now();
  const result = await server.ask(explained(call), signal);
  say(summary(result, performance.now() - started));
  drawResult(result, call, typed.state, setup);
  drawCode(call, setup, result.model);
  answered = typed;
}

/** Do one thing at a time, showing its progress and its failure. */
async function perform(action) {
  running?.abort();
  const own = (running = new AbortController());
  const started = performance.now();
  const ticking = setInterval(() => {
    $("seconds").textContent = `${((performance.now() - started) / 1000).toFixed(0)} s`;
    $("waiting").hidden = false;
  }, TICK_MS);
  $("output").ariaBusy = "true";
  $("error").hidden = true;
  try {
    await action(own.signal);
  } catch (error) {
    if (!own.signal.aborted) fail(error, action);
    else if (running === own) say("Cancelled.");
  }
  clearInterval(ticking);
  if (running !== own) return;
  $("waiting").hidden = true;
  $("output").ariaBusy = "false";
  markStale();
}

function fail(error, action) {
  answered = undefined;
  say("");
  if (error.status === 401) {
    afterUnlock = action;
    $("locked").textContent = error.message;
    $("unlock").hidden = false;
    return $("key").focus();
  }
  $("error").textContent = error.message.replace(/^question /, "Question ");
  $("error").hidden = false;
  if (error instanceof FieldError) pointAt(error);
}

function markStale() {
  const differs = (field) => answered[field] !== work.current()[field];
  const stale = Boolean(answered) && ["state", "questions", "model", "plain"].some(differs);
  $("result").hidden = !answered;
  $("result").classList.toggle("stale", stale);
  $("stale").hidden = !stale;
  if (stale || !answered) highlight();
}

$("run").addEventListener("click", () => {
  perform(run);
  $("output").scrollTop = 0;
  // On a small screen the result lies below the request.
  if ($("output").offsetLeft === $("ask").offsetLeft) $("output").scrollIntoView();
});
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("run").click();
});
$("cancel").addEventListener("click", () => running.abort());
$("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  server.useKey($("key").value);
  $("key").value = $("locked").textContent = "";
  perform(afterUnlock);
});
$("clear").addEventListener("click", () => {
  running.abort();
  [answered, $("error").hidden] = [undefined, true];
  say("Cleared, and erased from this browser. Undo brings it back until you leave the page.");
  markStale();
});
editor.addEventListener("change", markStale);
editor.addEventListener("example", () => perform(run));
perform(open);
