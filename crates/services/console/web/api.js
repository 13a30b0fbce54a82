// Calls the node with the session's token.

import { reload, search } from "./route.js";

/** Where the token is kept. Unlike a cookie, this storage belongs to one port. */
const TOKEN = "pillion.session";

const ROLES = ["reader", "writer", "operator", "admin"];

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path relative, so that a proxy may serve the node under a prefix
 * @param {Query} [query]
 * @param {AbortSignal} [signal]
 */
export function get(path, query = {}, signal) {
  return call(path + search(query), { signal });
}

/**
 * @param {string} path
 * @param {unknown} body
 */
export function post(path, body) {
  return call(path, { method: "POST", body: JSON.stringify(body) });
}

/**
 * @param {string} id
 * @param {string | undefined} project
 * @param {AbortSignal} signal
 * @returns {Promise<RunDetail>}
 */
export function getRun(id, project, signal) {
  return get(`v1/runs/${encodeURIComponent(id)}`, { project }, signal);
}

/**
 * Sends an operator verb, such as `Pause`.
 * @param {string} verb
 */
export async function control(verb, params = {}) {
  if (!isSecureContext) throw new Error("open the console by https:// or on loopback to do this");
  const { error } = await post("mcp", { jsonrpc: "2.0", id: 1, method: `a2a.${verb}`, params });
  if (error) throw new Error(error.message);
}

/** @param {string} code */
export async function signInWithCode(code) {
  localStorage.setItem(TOKEN, (await post("v1/console/session", { code })).token);
}

/**
 * Trades a lasting token for a session, and does not keep it.
 * @param {string} token
 */
export async function signInWithToken(token) {
  if (!/^[!-~]+$/.test(token)) throw new Error("a token has only ASCII letters, digits and signs");
  await signInWithCode((await call("v1/console/codes", { method: "POST" }, token)).code);
}

export function hasToken() {
  return localStorage.getItem(TOKEN) !== null;
}

export async function signOut() {
  try {
    await call("v1/console/session", { method: "DELETE" });
  } finally {
    localStorage.removeItem(TOKEN);
    reload();
  }
}

/**
 * Whether to offer what needs `role`. The node decides in any case.
 * @param {Session} session
 * @param {Role} role
 */
export function may(session, role) {
  return ROLES.indexOf(session.role) >= ROLES.indexOf(role);
}

/**
 * @param {string} url
 * @param {RequestInit} options
 * @returns {Promise<any>}
 */
async function call(url, options, token = localStorage.getItem(TOKEN)) {
  const headers = new Headers({ accept: "application/json", "content-type": "application/json" });
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(url, { ...options, headers, cache: "no-store" }).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError(0, "the node does not answer");
  });
  const isJson = response.headers.get("content-type")?.includes("json");
  const body = isJson ? parse(await response.text()) : undefined;
  if (response.ok) return body;
  const why = body?.message ?? body?.error?.message ?? body?.error;
  throw new ApiError(response.status, why ?? `the node answered ${response.status}`);
}

/**
 * Reads JSON, and keeps the digits of whole numbers that a double would round, such as ids.
 * @param {string} text
 */
export function parse(text) {
  if (!/[:,[]\s*-?\d{16}/.test(text)) return JSON.parse(text);
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, { source = "" } = {}) =>
    (/^-?\d{16,}$/.test(source) && JSON.rawJSON?.(source)) || value;
  return JSON.parse(text, exact);
}
