// The parts that pages share.

import { ApiError } from "./api.js";
import { fill, h, refocus } from "./dom.js";
import { ago, date, number, sentence } from "./format.js";
import { addressOf, reload, remember } from "./route.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["completed", "passed", "confirmed", "healthy", "ready", "improved", "helpful"],
  bad: ["failed", "unhealthy", "invalidated", "regressed", "harmful", "draining"],
  warn: ["challenged", "degraded", "unavailable", "paused", "lame duck", "at risk", "gaps", "open"],
  busy: ["running", "proposed", "new"],
};

/** @param {string} state */
export function tone(state) {
  return Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain";
}

/** @param {string} state */
export function badge(state) {
  return h("span", `badge ${tone(state)}`, state);
}

/** @param {string} at */
export function when(at) {
  return h("time", { datetime: at, title: date(at) }, ago(at));
}

/**
 * @param {string} href
 * @param {...Child} children
 */
export function link(href, ...children) {
  return h("a", { href, "data-key": href }, children);
}

/**
 * A lesson's text, with what it has between backticks set as code.
 * @param {string} text
 */
export function wording(text) {
  return text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", "name", part) : part));
}

/**
 * @param {string} id
 * @param {string} project
 * @param {string} text
 */
export function lessonLink(id, project, text) {
  const element = link(addressOf("lesson", id, project), wording(text));
  element.className = "lesson";
  return element;
}

/**
 * The top of a page.
 * @param {string} title
 * @param {Child} about
 * @param {...Child} actions
 */
export function heading(title, about, ...actions) {
  const text = h("div", "", h("h1", {}, title), h("p", "about", about));
  return h("header", "heading", text, h("div", "actions", actions));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export function section(title, ...children) {
  return h("section", { "aria-label": title }, h("h2", {}, title), children);
}

/**
 * Says why there is nothing, and what to do about it.
 * @param {string} title
 * @param {string} advice
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  const example = command && h("pre", "command", command);
  return h("div", "card empty", h("strong", {}, title), h("p", {}, advice), example);
}

/** @param {unknown} error */
export function problem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return h("p", { class: "notice bad", role: "alert" }, sentence(message));
}

/** @param {[label: string, value: Child, note?: Child][]} figures */
export function stats(figures) {
  const one = figures.map(([label, value, note]) =>
    h("div", "", h("dt", {}, label), h("dd", {}, value, note && h("small", {}, note))),
  );
  return h("dl", "card stats", one);
}

/**
 * @param {Record<string, string>} columns each heading's style, such as `main`, `fit` or `figure`
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const styles = Object.values(columns);
  const head = Object.keys(columns).map((name, at) =>
    h("th", { scope: "col", class: styles[at] }, name),
  );
  const cells = (/** @type {Child[]} */ row) => row.map((cell, at) => h("td", styles[at], cell));
  const body = rows.map((row) => h("tr", {}, cells(row)));
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", "card scrolls", whole);
}

/**
 * A long text, of which at first only the start is laid out.
 * @param {string} text
 */
export function block(text, style = "") {
  const most = 20_000;
  const shown = h(
    "pre",
    { class: style, tabindex: text.length > 600 ? 0 : undefined },
    text.slice(0, most),
  );
  const all = button(`Show all ${number(text.length)} characters`, () => {
    fill(shown, text);
    shown.focus();
    all.remove();
  });
  return [shown, text.length > most && all];
}

/**
 * A button that waits for its action, and shows its failure beside itself.
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(label, action, style = "") {
  const element = h("button", { type: "button", class: style, "data-key": label }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      dialog(label, problem(error));
    }
    element.ariaBusy = null;
  };
  return element;
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control, style = "") {
  return h("label", `field ${style}`, h("span", {}, label), control);
}

/**
 * @param {string} name
 * @param {Record<string, string>} choices each value's label
 * @param {string} [chosen]
 */
export function select(name, choices, chosen) {
  const options = Object.entries(choices).map(([value, label]) =>
    h("option", { value, selected: value === chosen }, label),
  );
  return h("select", { name }, options);
}

/**
 * @param {HTMLFormElement} form
 * @returns {Record<string, string>}
 */
export function values(form) {
  return Object.fromEntries(
    [...new FormData(form)].map(([name, value]) => [name, `${value}`.trim()]),
  );
}

/**
 * A form of filters and the results for them, which follow each change.
 * @param {Visit} visit
 * @param {Child} fields
 * @param {(filters: Record<string, string>, signal: AbortSignal) => Promise<Child>} load
 */
export async function filtered(visit, fields, load) {
  const form = h("form", { class: "filters", role: "search" }, fields);
  const results = h("div", "stack");
  let [latest, timer] = [new AbortController(), 0];
  const show = async () => {
    latest.abort();
    latest = new AbortController();
    const signal = AbortSignal.any([visit.signal, latest.signal]);
    results.ariaBusy = "true";
    const content = await load(values(form), signal).catch(problem);
    if (signal.aborted) return;
    fill(results, content);
    results.ariaBusy = null;
  };
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = () => {
    remember(values(form));
    clearTimeout(timer);
    timer = setTimeout(show, 200);
  };
  await show();
  return [form, results];
}

/**
 * Opens a modal dialog. With `submit` it is a form, which stays open if that fails.
 * @param {string} title
 * @param {Child} content
 * @param {{ label: string, style?: string, run: (values: Record<string, string>) => unknown }} [submit]
 */
export function dialog(title, content, submit) {
  const failure = h("div");
  const close = button(submit ? "Cancel" : "Close", () => modal.close());
  const confirm = submit && h("button", submit.style ?? "primary", submit.label);
  const form = h(
    "form",
    "stack",
    h("h2", {}, title),
    content,
    failure,
    h("div", "actions", close, confirm),
  );
  const modal = h("dialog", { "aria-label": title }, form);
  const opener = document.activeElement?.getAttribute("data-key");
  modal.onclose = () => {
    modal.remove();
    if (opener && document.activeElement === document.body) refocus(document.body, opener);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      await submit?.run(values(form));
      modal.close();
    } catch (error) {
      fill(failure, problem(error));
    }
    form.ariaBusy = null;
  };
  document.body.append(modal);
  modal.showModal();
}

/**
 * Shows the first `size` items, and a button that adds as many again.
 * @template T
 * @param {T[]} items
 * @param {(shown: T[]) => Child} render
 * @param {{ upTo: number }} kept how many are shown, for a list that is drawn afresh
 */
export function gradually(items, render, size = 100, kept = { upTo: size }) {
  const box = h("div", "stack");
  const show = () => {
    const more = button("Show more", () => ((kept.upTo += size), show()));
    const rest = h("span", "muted", `${number(kept.upTo)} of ${number(items.length)}`);
    const pager = kept.upTo < items.length && h("div", "pager", rest, more);
    fill(box, render(items.slice(0, kept.upTo)), pager);
  };
  show();
  return box;
}

/**
 * Calls `refresh` every few seconds while the page is in sight, until it gives `false`. The result
 * is a place for the message while that fails.
 * @param {AbortSignal} signal
 * @param {() => Promise<boolean | void>} refresh
 */
export function live(signal, refresh) {
  const notice = h("div");
  const turn = async () => {
    const began = performance.now();
    try {
      if (signal.aborted || (!document.hidden && (await refresh()) === false)) return;
      fill(notice);
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof ApiError && error.status === 401) return reload();
      if (!notice.hasChildNodes()) fill(notice, problem(error));
    }
    // A page that is slow to load leaves the node alone for most of the time.
    setTimeout(turn, Math.max(2000, 5 * (performance.now() - began)));
  };
  setTimeout(turn, 2000);
  return notice;
}
