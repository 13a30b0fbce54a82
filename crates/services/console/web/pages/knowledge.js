// A project's lessons: the topic map, the list and the search.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import {
  badge,
  button,
  empty,
  field,
  filtered,
  heading,
  lessonLink,
  section,
  select,
  table,
  when,
} from "../widgets.js";
import { topicMap } from "./topics.js";

export const KNOWLEDGE = "v1/observations/knowledge";

const STATES = {
  alive: "Live",
  confirmed: "Confirmed",
  proposed: "Proposed",
  challenged: "Challenged",
  at_risk: "At risk",
  corrected: "Corrected",
  superseded: "Superseded",
  invalidated: "Invalidated",
  any: "Any",
};

/** @type {Map<string, string>} */
const REASONS = new Map([
  ["term", "word"],
  ["semantic", "meaning"],
  ["related", "linked as"],
  ["via", "through"],
]);

/** @param {Visit} visit */
export async function knowledgePage(visit) {
  const { query, session } = visit;
  const usual = session.node_project ?? session.projects[0];
  const topic = h("input", { type: "hidden", name: "topic", value: query.topic });
  const choose = (/** @type {string} */ name) => {
    topic.value = name;
    topic.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const time = (/** @type {string} */ name) =>
    h("input", { type: "datetime-local", name, value: query[name] });
  const fields = [
    field(
      "Search",
      h("input", {
        type: "search",
        name: "q",
        value: query.q,
        placeholder: "A task, or some words",
      }),
      "grows",
    ),
    field("State", select("state", STATES, query.state)),
    field("Project", h("input", { name: "project", value: query.project, placeholder: usual })),
    field("As it stood at", time("as_of")),
    field("As it was known at", time("known_at")),
    topic,
  ];
  const results = await filtered(visit, fields, async (filters, signal) => {
    const project = filters.project || usual;
    const [as_of, known_at] = [filters.as_of, filters.known_at].map(
      (at) => at && new Date(at).toISOString(),
    );
    const moment = { project, as_of, known_at };
    const state = filters.state === "any" ? "" : filters.state;
    const [{ topics }, hints, lessons] = await Promise.all([
      filters.q ? { topics: [] } : get(`${KNOWLEDGE}/topics`, moment, signal),
      filters.q && !as_of && !known_at && matches(project, filters.q, signal),
      listing({ ...moment, state, q: filters.q, topic: filters.topic }, signal),
    ]);
    const title = filters.q
      ? "Lessons with these words"
      : filters.topic
        ? `Lessons on ${filters.topic}`
        : "Lessons";
    const top = h(
      "div",
      "title",
      h("h2", {}, title),
      filters.topic && button("All topics", () => choose("")),
    );
    return [
      hints,
      topics.length > 0 && topicMap(topics, filters.topic, choose),
      h("section", { "aria-label": "Lessons" }, top, lessons),
    ];
  });
  return [heading("Knowledge", "What has been learned, how far it is trusted, and why."), results];
}

/** @param {Lesson} lesson */
export function standing(lesson) {
  return [badge(lesson.state), lesson.at_risk && badge("at risk")];
}

/**
 * @param {string} project
 * @param {string} q
 * @param {AbortSignal} signal
 */
async function matches(project, q, signal) {
  /** @type {{ matches: Match[] }} */
  const { matches } = await get(`${KNOWLEDGE}/search`, { project, q }, signal);
  const reason = (/** @type {string} */ text) => {
    const [kind, ...value] = text.split(":");
    return h("span", "chip", `${REASONS.get(kind) ?? kind} `, h("strong", {}, value.join(":")));
  };
  const rows = matches.map((match) => [
    [
      lessonLink(match.knowledge_id, project, match.proposition),
      h(
        "div",
        "chips",
        match.matched_by.map(reason),
        match.caution && h("small", "muted", match.caution),
      ),
    ],
    badge(match.state),
  ]);
  const found =
    rows.length > 0
      ? table({ "Lesson, and why it matches": "text", State: "fit" }, rows)
      : empty("No hint fits", "An agent with this task would be given none.");
  return section("Hints for this task", found);
}

/**
 * @param {Query & { project: string }} filters
 * @param {AbortSignal} signal
 */
async function listing(filters, signal) {
  const box = h("div", "stack");
  /** @type {Lesson[]} */
  const lessons = [];
  const load = async (/** @type {string} */ cursor) => {
    const page = await get(KNOWLEDGE, { ...filters, cursor, limit: 50 }, signal);
    lessons.push(...page.knowledge);
    if (lessons.length === 0) {
      const narrowed =
        filters.q ||
        filters.topic ||
        filters.as_of ||
        filters.known_at ||
        Object.keys(page.facets.states).length > 0;
      const advice =
        "Pillion draws a lesson when an agent recovers from a failed call, or finishes a task that is known to have succeeded. You can add your own:";
      return fill(
        box,
        narrowed
          ? empty("No lesson matches", "Try fewer words, or the state Any.")
          : empty(
              "No lessons yet",
              advice,
              'pillion knowledge add "Linting needs node 20" --topic ci',
            ),
      );
    }
    const rows = lessons.map((lesson) => [
      [
        lessonLink(lesson.id, filters.project, lesson.proposition),
        h(
          "div",
          "chips",
          (lesson.topics ?? lesson.entities ?? [])
            .slice(0, 8)
            .map((name) => h("span", "chip", name)),
        ),
      ],
      standing(lesson),
      number(lesson.hint_offers),
      number(lesson.reuse_count),
      when(lesson.updated_at),
    ]);
    const more = page.next_cursor && button("Show more", () => load(page.next_cursor));
    fill(
      box,
      table(
        { Lesson: "text", State: "fit", Offered: "figure", Used: "figure", Changed: "figure" },
        rows,
      ),
      h(
        "div",
        "pager",
        h("span", "muted", (more && `${number(lessons.length)} of `) + count(page.total, "lesson")),
        more,
      ),
    );
  };
  await load("");
  return box;
}
