// A line chart that fills its width.

import { h, styled, svg } from "./dom.js";

/**
 * @typedef {object} Line
 * @property {string} name
 * @property {string} tone
 * @property {(number | null)[]} values evenly spaced; null where there is nothing to say
 */

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {Line[]} chart.lines
 * @param {(value: number) => string} chart.format
 * @param {[string, string]} chart.ends what the left and the right end stand for
 * @param {number} [chart.top] the end of the scale; by default a round figure above every value
 * @param {{ href: string, label: string, tone: string }[]} [chart.marks] a link on each value
 */
export function plot({ title, lines, format, ends, top, marks = [] }) {
  const highest = Math.max(0, ...lines.flatMap((line) => line.values.map((value) => value ?? 0)));
  const scale = top ?? roundUp(highest || 1);
  const last = lines[0].values.length - 1;
  const x = (/** @type {number} */ at) => (last > 0 ? (100 * at) / last : 50);
  const y = (/** @type {number} */ value) => 100 - (100 * value) / scale;

  const paths = lines.map(({ values, tone }) => {
    const moves = values.map((value, at) =>
      value === null ? "" : `${values[at - 1] == null ? "M" : "L"}${x(at)} ${y(value)}h0`,
    );
    const alone = moves.filter((move, at) => move.startsWith("M") && values[at + 1] == null);
    return [
      svg("path", { class: tone, d: moves.join("") }),
      svg("path", { class: `${tone} alone`, d: alone.join("") }),
    ];
  });
  const label = `${title}: at most ${format(highest)}`;
  const frame = { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img" };
  const dots = marks.map(({ href, label, tone }, at) =>
    styled(h("a", { href, class: `mark ${tone}`, title: label, "aria-label": label }), {
      left: `${x(at)}%`,
      top: `${y(lines[0].values[at] ?? 0)}%`,
    }),
  );
  const legend = lines.length > 1 && lines.map(({ name, tone }) => h("span", `key ${tone}`, name));
  return h(
    "figure",
    "plot",
    h("figcaption", {}, h("strong", {}, title), legend),
    h(
      "div",
      "y",
      [scale, scale / 2, 0].map((value) => h("span", {}, format(value))),
    ),
    h("div", "area", svg("svg", { ...frame, "aria-label": label }, paths.reverse()), dots),
    h(
      "div",
      "x",
      ends.map((end) => h("span", {}, end)),
    ),
  );
}

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
