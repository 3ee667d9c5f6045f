// Whatever a user or the server says reaches the page as a text node, never as markup.
const $ = (id) => document.getElementById(id);
const MOST_BARS = 6;
const MOST_ROWS = 200;
let setup, running;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

async function request(path, options = {}) {
  const key = $("key").value.trim();
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  const body = await response.json();
  if (response.ok) return body;
  if (response.status === 401) $("unlock").hidden = false;
  const message = body.detail.message ?? body.detail.map(describe).join("\n");
  throw Object.assign(new Error(message), { status: response.status });
}

const describe = ({ loc, msg }) => (loc.length > 1 ? `${loc.slice(1).join(".")}: ${msg}` : msg);

function fail(error) {
  $("error").textContent = error.message;
  $("error").hidden = false;
  $("status").textContent = "";
  $("answers").replaceChildren();
  $("read").hidden = $("code").hidden = true;
}

// JSON is passed on as it was typed: parsing and writing it again would reorder labels such as "2" and "1".
function typed() {
  const text = $("state").value;
  let state = JSON.stringify(text);
  try {
    if (JSON.parse(text) instanceof Object) state = text.trim();
  } catch {
    // It is plain text.
  }
  const questions = $("questions").value.trim();
  try {
    JSON.parse(questions);
  } catch (error) {
    throw new Error(`The questions are not valid JSON: ${error.message}`);
  }
  return { state, questions, model: setup.routed && setup.examples[$("example").selectedIndex].model };
}

function body({ state, questions, model }, more = "") {
  return `{"model": ${JSON.stringify(model || "jev-latest")}, "state": ${state}, "questions": ${questions}${more}}`;
}

function python({ state, questions, model }) {
  const words = { true: "True", false: "False", null: "None" };
  const literal = (json) =>
    json.replace(/"(?:[^"\\]|\\.)*"|true|false|null/g, (token) => words[token] ?? JSON.stringify(JSON.parse(token)));
  return `import laya_mlx

state = ${literal(state)}
questions = ${literal(questions)}
result = ${setup.load}.predict(state, questions${model ? `, model=${JSON.stringify(model)}` : ""})
print(result["answers"])`;
}

function curl(call) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl -sS ${quoted(new URL("v1/systemone", location.href).href)}`,
    ...($("key").value ? ['-H "Authorization: Bearer $LAYA_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `--data-raw ${quoted(body(call))}`,
  ].join(" \\\n  ");
}

function bar([label, share], top) {
  const fill = element("div", "fill");
  fill.style.width = `${100 * share}%`;
  const figure = element("span", "", `${(100 * share).toFixed(1)}%`);
  return element("div", share === top ? "bar top" : "bar", element("bdi", "", label), element("div", "track", fill), figure);
}

function card([id, answer]) {
  let shares = Object.entries(answer.probabilities ?? { true: answer.noul });
  let verdict = answer.choice;
  let top = Math.max(...shares.map(([, share]) => share));
  if (answer.type === "choice") shares.sort((a, b) => b[1] - a[1]);
  if (answer.type === "noul") [verdict, top] = [String(answer.noul >= 0.5), Math.max(top, 0.5)];
  if (answer.type === "score") {
    verdict = `${answer.score.toFixed(2)} of ${shares.length - 1}`;
    shares = shares.map(([level, share]) => [`${level} ${answer.legend[level]}`, share]);
  }
  const bars = shares.map((share) => bar(share, top));
  const rest = answer.type === "choice" ? bars.splice(MOST_BARS) : [];
  const notes = [
    answer.type,
    answer.x_model && `by ${answer.x_model}`,
    answer.x_window && `window ${answer.x_window.index + 1} of ${answer.x_window.count}`,
    "confidence" in answer && `confidence ${answer.confidence.toFixed(2)}`,
  ];
  const title = element("h2", "", element("bdi", "", id), ": ", element("strong", "", verdict));
  const made = element("article", "", element("div", "row", title, element("small", "", notes.filter(Boolean).join(" · "))), ...bars);
  if (rest.length) made.append(element("details", "", element("summary", "", `${rest.length} more`), ...rest));
  return made;
}

function show(result, call, milliseconds) {
  const { usage, x_routing: routing, x_explain: rows = [] } = result;
  $("status").textContent = [
    routing ? `${result.model}, because ${routing.reason}` : result.model,
    `${milliseconds.toFixed(0)} ms`,
    `${usage.input_tokens.toLocaleString("en")} tokens read${usage.windows ? ` in ${usage.windows} windows` : ""}`,
  ].join(" · ");
  $("answers").replaceChildren(...Object.entries(result.answers).map(card));
  $("rows").replaceChildren(
    ...rows.slice(0, MOST_ROWS).flatMap((row) => [
      element("small", "", `${row.question} · window ${row.window + 1} · round ${row.round + 1} · ${row.tokens} tokens`),
      element("pre", "", row.text),
    ]),
    rows.length > MOST_ROWS ? `… and ${rows.length - MOST_ROWS} more rows` : "",
  );
  $("python").textContent = python(call);
  $("curl").textContent = curl(call);
  $("error").hidden = true;
  $("read").hidden = !rows.length;
  $("code").hidden = false;
}

async function run() {
  running?.abort();
  const { signal } = (running = new AbortController());
  $("output").ariaBusy = "true";
  try {
    const call = typed();
    const started = performance.now();
    const result = await request("v1/systemone", { method: "POST", body: body(call, ', "explain": true'), signal });
    show(result, call, performance.now() - started);
  } catch (error) {
    if (signal.aborted) return;
    fail(error);
  }
  $("output").ariaBusy = "false";
}

function choose() {
  const { state, questions } = setup.examples[$("example").selectedIndex];
  $("state").value = typeof state === "string" ? state : JSON.stringify(state, null, 2);
  $("questions").value = questions;
  run();
}

async function start() {
  try {
    setup = await request("playground.json");
  } catch (error) {
    if (error.status === 401) return fail(new Error("Enter this server's API key."));
    if (error.status !== 503) return fail(error);
    $("status").textContent = "The models are loading…";
    return setTimeout(start, 500);
  }
  $("example").replaceChildren(...setup.examples.map(({ name }) => new Option(name)));
  $("unlock").hidden = true;
  $("run").disabled = false;
  choose();
}

function onSubmit(form, action) {
  $(form).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

onSubmit("ask", run);
onSubmit("unlock", start);
$("example").addEventListener("change", choose);
$("ask").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("run").click();
});
for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    const code = $(button.dataset.copy);
    // Browsers give no clipboard to a page on plain HTTP, unless it is on loopback.
    if (!navigator.clipboard) return getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1200);
  });
}
start();
