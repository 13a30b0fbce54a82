// Values as text for a person.

import { parse } from "./api.js";

/** Stands for a figure that was not seen, which is not zero. */
export const UNKNOWN = "–";

const whole = new Intl.NumberFormat();
const rough = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number | null | undefined} value */
export function number(value) {
  return value == null
    ? UNKNOWN
    : (value < 100 ? rough : whole).format(value < 100 ? value : Math.round(value));
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number} share */
export function percent(share) {
  // Only all is 100%, and only none is 0%.
  return `${share > 0 && share < 1 ? Math.min(99, Math.max(1, Math.round(share * 100))) : share * 100}%`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return UNKNOWN;
  if (ms < 1000) return `${rough.format(ms)} ms`;
  if (ms < 60_000) return `${rough.format(ms / 1000)} s`;
  return ms < 3_600_000 ? `${rough.format(ms / 60_000)} min` : `${rough.format(ms / 3_600_000)} h`;
}

/** @param {string | number} time */
export function date(time) {
  return dated.format(new Date(time));
}

/** @param {string} time */
export function ago(time) {
  const minutes = Math.trunc((Date.parse(time) - Date.now()) / 60_000);
  if (minutes === 0) return "just now";
  if (Math.abs(minutes) < 60) return relative.format(minutes, "minute");
  if (Math.abs(minutes) < 1440) return relative.format(Math.trunc(minutes / 60), "hour");
  return relative.format(Math.trunc(minutes / 1440), "day");
}

/**
 * An RFC 3339 time in milliseconds, with the fraction that `Date.parse` drops.
 * @param {string} time
 */
export function instant(time) {
  return Date.parse(time) + Number(`0.${/\.\d{3}(\d+)/.exec(time)?.[1] ?? 0}`);
}

/** @param {string} message */
export function sentence(message) {
  return message.charAt(0).toUpperCase() + message.slice(1) + (/[.!?]$/.test(message) ? "" : ".");
}

/**
 * A payload as text where it is only that, and else as JSON.
 * @param {any} value
 * @param {number} [indent]
 * @returns {string}
 */
export function payload(value, indent = 0) {
  if (value == null) return "";
  const [part, ...more] = Array.isArray(value.content) ? value.content : [];
  if (part?.type === "text" && more.length === 0) return payload(part.text, indent);
  if (typeof value.text === "string" && Object.keys(value).length === 1) return value.text;
  if (typeof value !== "string") return JSON.stringify(value, null, indent);
  try {
    return indent && /^[[{]/.test(value) ? JSON.stringify(parse(value), null, indent) : value;
  } catch {
    return value;
  }
}

/**
 * The start of `text`, on one line.
 * @param {string} text
 */
export function brief(text, length = 160) {
  return text.slice(0, length).replace(/\s+/g, " ") + (text.length > length ? "…" : "");
}
