// The topic map: a tile for each topic, as large as its share of the lessons.

import { h, styled } from "../dom.js";
import { count } from "../format.js";
import { tone } from "../widgets.js";

/** More tiles than this would be too small to name. */
const MOST = 18;
const LIVE = ["confirmed", "proposed", "challenged"];

/**
 * @param {Topic[]} topics the largest first
 * @param {string} chosen
 * @param {(topic: string) => void} choose
 */
export function topicMap(topics, chosen, choose) {
  const shown = topics.slice(0, MOST);
  // No tile is too small for its name.
  const least = shown.reduce((sum, topic) => sum + topic.count, 0) / 25;
  const weight = (/** @type {Topic[]} */ group) =>
    group.reduce((sum, topic) => sum + Math.max(least, topic.count), 0);

  /** @param {Topic} topic */
  const tile = ({ name, count: lessons, states }) => {
    const present = LIVE.filter((state) => states[state]);
    const shares = present.map((state) =>
      styled(h("span", tone(state)), { flex: `${states[state]}` }),
    );
    const attributes = {
      class: "tile",
      title: `${name}: ${present.map((state) => `${states[state]} ${state}`).join(", ")}`,
      "aria-pressed": `${name === chosen}`,
      "data-key": `topic ${name}`,
      onclick: () => choose(name === chosen ? "" : name),
    };
    return h(
      "button",
      attributes,
      h("strong", {}, name),
      h("small", {}, count(lessons, "lesson")),
      h("span", "shares", shares),
    );
  };

  /**
   * Cuts a rectangle across its longer side, into two parts of about equal weight.
   * @param {Topic[]} group
   * @param {number} shape its width over its height, against that of a tile that reads well
   * @returns {HTMLElement}
   */
  const split = (group, shape) => {
    if (group.length === 1) return tile(group[0]);
    const total = weight(group);
    let cut = 1;
    while (cut < group.length - 1 && weight(group.slice(0, cut + 1)) <= total / 2) cut++;
    const halves = [group.slice(0, cut), group.slice(cut)].map((half) => {
      const share = weight(half) / total;
      return styled(split(half, shape >= 1 ? shape * share : shape / share), {
        flex: `${share} 1 0`,
      });
    });
    return h("div", shape >= 1 ? "split" : "split down", halves);
  };

  const rest =
    topics.length > MOST &&
    h("span", "muted", `The ${MOST} largest of ${count(topics.length, "topic")}`);
  const keys = LIVE.map((state) => h("span", `key ${tone(state)}`, state));
  const map = styled(h("div", "map", split(shown, 2.2)), {
    height: `${Math.min(17, 5 * Math.ceil(shown.length / 3))}rem`,
  });
  return h(
    "section",
    { "aria-label": "Topics" },
    h("div", "title", h("h2", {}, "Topics"), rest, keys),
    map,
  );
}
