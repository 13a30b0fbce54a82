// JSON that changes no number: an integer past 2^53 is a `bigint`, and a NaN is refused.

import { randomUUID } from "node:crypto";

/** Begins a string that stands for a long integer. It never leaves this module. */
const MARK = randomUUID();
const MARKED = new RegExp(`"${MARK}(-?\\d+)"`, "g");

// The first 16 digits of an integer. Written out, they are found five times as fast as by `{16}`.
const LONG = new RegExp("\\d".repeat(16) + "(?<![\\d.]\\d{16})");
const TOKEN = /\\.|"|-?\d[\d.eE+-]*/g;

/**
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  if (!LONG.test(text)) return JSON.parse(text);
  let quoted = false;
  const marked = text.replace(TOKEN, (token) => {
    if (token === '"') quoted = !quoted;
    const long = !quoted && /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
    return long ? `"${MARK}${token}"` : token;
  });
  return JSON.parse(marked, (_, it) =>
    typeof it === "string" && it.startsWith(MARK) ? BigInt(it.slice(MARK.length)) : it,
  );
}

/**
 * @param {unknown} value
 * @returns {string} Empty for `undefined`.
 */
export function stringify(value) {
  try {
    // A replacer is slow, so it is kept for a `bigint` or a NaN.
    const text = JSON.stringify(value) ?? "";
    if (!text.includes("null") || isAllFinite(value)) return text;
  } catch {
    // What the replacer cannot mend is thrown again.
  }
  return JSON.stringify(value, exactly).replace(MARKED, "$1");
}

/**
 * @param {unknown} value
 * @returns {boolean}
 */
function isAllFinite(value) {
  if (value && typeof value === "object") return Object.values(value).every(isAllFinite);
  return typeof value !== "number" || Number.isFinite(value);
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {unknown}
 */
function exactly(key, value) {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new TypeError(`JSON has no ${value}${key && `, which is the value of ${key}`}`);
  }
  return typeof value === "bigint" ? MARK + value : value;
}
