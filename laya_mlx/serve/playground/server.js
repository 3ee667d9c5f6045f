// Calls to the server, with each way of failing put into words.
import { attempt } from "./storage.js";

const KEY_ITEM = "laya-mlx.key"; // in sessionStorage, which ends with the tab
const POLL_MS = 500;
let key = attempt(() => sessionStorage.getItem(KEY_ITEM)) ?? "";

export class ServerError extends Error {
  constructor(message, status, type) {
    super(message);
    Object.assign(this, { status, type });
  }
}

export function useKey(given) {
  key = given.trim();
  attempt(() => (key ? sessionStorage.setItem(KEY_ITEM, key) : sessionStorage.removeItem(KEY_ITEM)));
}

/** What the server holds now. It may have been restarted on another model since the page opened. */
export async function describe(signal, onLoading) {
  for (;;) {
    try {
      return await request("playground.json", { signal });
    } catch (error) {
      if (error.status !== 503) throw error;
    }
    onLoading();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export const ask = (body, signal) => request("v1/systemone", { method: "POST", body, signal });

async function request(path, options) {
  if (/[^ -\xff]/.test(key)) throw locked(); // no header can carry it
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  let response, text;
  try {
    response = await fetch(path, { ...options, headers });
    text = await response.text();
  } catch {
    throw new ServerError(`The server at ${location.host} does not answer. Start it with “laya-mlx serve”, then press Run.`);
  }
  const body = attempt(() => JSON.parse(text));
  if (response.ok && (body?.answers || body?.examples)) return body;
  const message = Array.isArray(body?.detail) ? body.detail.map(problem).join("\n") : body?.detail?.message;
  if (!message) throw foreign(response);
  throw response.status === 401 ? locked() : new ServerError(message, response.status, body.detail[0]?.type);
}

function locked() {
  const message = key
    ? "That key is wrong. Use the one in the server's LAYA_API_KEY or --api-key-file."
    : "Enter this server's API key.";
  useKey("");
  return new ServerError(message, 401);
}

function foreign({ status, statusText }) {
  const advice = status === 413 ? "Raise its size limit, or shorten the state." : "Check it and the server behind it, then press Run.";
  const reply = `HTTP ${status} ${statusText}`.trim();
  return new ServerError(`Something other than laya-mlx, such as a proxy, replied (${reply}). ${advice}`);
}

/** A message about a whole question names it already. */
const problem = ({ loc, msg }) => (loc.length > 3 ? `${loc.slice(2).join(" › ")}: ${msg}` : msg);
