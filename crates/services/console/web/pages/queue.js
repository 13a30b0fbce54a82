// The supervisor queue: lessons that a person should look at.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { reload } from "../route.js";
import {
  badge,
  button,
  dialog,
  empty,
  field,
  filtered,
  heading,
  lessonLink,
  select,
  when,
} from "../widgets.js";
import { curation } from "./curate.js";
import { standing } from "./knowledge.js";
import { absent, getLesson } from "./lesson.js";

const QUEUE = "v1/workspace/supervisor/queue";
const PAGE = 20;

/** @type {Record<string, string>} */
const FAMILIES = {
  knowledge_conflict: "Conflict",
  knowledge_contradiction: "Contradiction",
  knowledge_hygiene: "Unused lesson",
};

/** @param {Visit} visit */
export async function queuePage(visit) {
  const { query } = visit;
  const fields = [
    field("Status", select("status", { "": "Undecided", decided: "Decided" }, query.status)),
    field("Kind", select("family", { "": "Any", ...FAMILIES }, query.family)),
    field("Project", h("input", { name: "project", value: query.project, placeholder: "All" })),
  ];
  const results = await filtered(visit, fields, async (filters, signal) => {
    const box = h("div", "stack");
    /** @type {Child[]} */
    const cards = [];
    const load = async () => {
      /** @type {{ cases: QueueCase[] }} */
      const { cases } = await get(
        QUEUE,
        { ...filters, limit: PAGE + 1, offset: cards.length },
        signal,
      );
      cards.push(...(await Promise.all(cases.slice(0, PAGE).map((one) => card(one, signal)))));
      const none = empty(
        "Nothing here",
        "A case is raised when two lessons conflict, a run contradicts one, or one goes unused for two weeks.",
      );
      fill(
        box,
        cards.length > 0 ? cards : none,
        cases.length > PAGE && h("div", "pager", button("Show more", load)),
      );
    };
    await load();
    return box;
  });
  return [
    heading("Supervisor queue", "Lessons that need a person. Curate them, then close the case."),
    results,
  ];
}

/**
 * @param {QueueCase} matter
 * @param {AbortSignal} signal
 */
async function card(matter, signal) {
  const { project, payload, status, occurrences } = matter;
  const ids = new Set(
    [payload?.neighbor_id, payload?.knowledge_id, payload?.contradicted_by].filter(
      (id) => typeof id === "string",
    ),
  );
  const lessons = await Promise.all(
    [...ids].map((id) => getLesson(id, project, signal).catch(absent)),
  );
  const sides = lessons.map(
    (lesson) =>
      lesson &&
      h(
        "div",
        "side stack",
        h("div", "line", standing(lesson), h("code", "muted", lesson.id)),
        h("p", "grows", lessonLink(lesson.id, project, lesson.proposition)),
        status !== "decided" && h("div", "actions small", curation(lesson, project)),
      ),
  );
  const rival =
    ids.size === 1 &&
    typeof payload?.new_proposition === "string" &&
    h(
      "div",
      "side stack",
      h("span", "muted", "Proposed under the same id"),
      h("p", {}, payload.new_proposition),
    );
  const facts = h(
    "span",
    "muted",
    `project ${project} · `,
    occurrences > 1 && `raised ${count(occurrences, "time")} · `,
    when(matter.last_seen),
  );
  const end =
    status === "decided"
      ? h("p", "muted", `Decided by ${matter.decided_by}: ${matter.decision}`)
      : h(
          "div",
          "title",
          h("p", "muted grows", matter.recommendation),
          button("Close case", () => close(matter), "primary"),
        );
  return h(
    "article",
    "card padded stack",
    h("div", "line", h("h2", {}, FAMILIES[matter.family] ?? matter.family), badge(status), facts),
    h("p", {}, matter.summary),
    h("div", "columns", sides, rival),
    end,
  );
}

/** @param {QueueCase} matter */
function close({ case_key, project }) {
  const decisions = select("decision", {
    acknowledge: "Seen to",
    keep_both: "Both hold",
    dismiss: "Not a problem",
  });
  const content = [
    h("p", {}, "Closing a case changes no lesson, and is final."),
    field("Decision", decisions),
    field("Comment (optional)", h("input", { name: "comment" })),
  ];
  dialog("Close this case", content, {
    label: "Close case",
    run: (given) => post(`${QUEUE}/decide`, { case_key, project, ...given }).then(reload),
  });
}
