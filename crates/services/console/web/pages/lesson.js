// One lesson: its evidence, its neighbours and its history.

import { ApiError, get, may } from "../api.js";
import { fill, h } from "../dom.js";
import { brief, number, payload, percent, sentence } from "../format.js";
import { address, addressOf } from "../route.js";
import {
  badge,
  gradually,
  heading,
  lessonLink,
  link,
  problem,
  section,
  stats,
  when,
  wording,
} from "../widgets.js";
import { curation, dismissal } from "./curate.js";
import { KNOWLEDGE, standing } from "./knowledge.js";

/** How many links and pieces of evidence are looked up. */
const MOST = 20;

/**
 * @param {string} id
 * @param {string | undefined} project
 * @param {AbortSignal} signal
 * @returns {Promise<Lesson>}
 */
export async function getLesson(id, project, signal) {
  return (await get(`${KNOWLEDGE}/resolve`, { knowledge_id: id, project }, signal)).knowledge[0];
}

/**
 * For `catch`: what is gone, or belongs to another project, is merely absent.
 * @param {unknown} error
 */
export function absent(error) {
  if (error instanceof ApiError && [403, 404].includes(error.status)) return undefined;
  throw error;
}

/** @param {Visit} visit */
export async function lessonPage(visit) {
  const lesson = await getLesson(visit.id, visit.query.project, visit.signal);
  const project = visit.query.project ?? lesson.project;
  const labels = (lesson.topics ?? lesson.entities ?? []).map((topic) =>
    h("a", { class: "chip", href: address("knowledge", { project, topic }) }, topic),
  );
  const seenBy =
    { project: `project ${lesson.project}`, org_unit: `unit ${lesson.scope_id}` }[
      lesson.scope_kind
    ] ?? "every project";
  // The embedding model may have to load first, and the page does not wait for that.
  const near = h("div", "", h("p", "card padded muted", "Looking for neighbours…"));
  neighbours(lesson, project, visit)
    .catch(problem)
    .then((found) => fill(near, found));
  return [
    heading(
      "Lesson",
      [standing(lesson), h("span", {}, `${lesson.kind} for ${seenBy}`), h("code", {}, lesson.id)],
      may(visit.session, "operator") && curation(lesson, project),
    ),
    h(
      "div",
      "card padded",
      h("p", "proposition", wording(lesson.proposition)),
      h("div", "chips", labels),
    ),
    stats([
      ["Offered", number(lesson.hint_offers)],
      ["Used", number(lesson.reuse_count)],
      ["Helped", number(lesson.helpful_outcomes)],
      ["Did harm", number(lesson.harmful_outcomes)],
    ]),
    h(
      "div",
      "columns",
      section("Evidence", await evidence(lesson, visit.signal)),
      h("div", "stack", section("Neighbours", near), section("History", history(lesson))),
    ),
  ];
}

/**
 * @param {Lesson} lesson
 * @param {AbortSignal} signal
 */
async function evidence({ evidence = [], project }, signal) {
  if (evidence.length === 0)
    return h("p", "card padded muted", "Nothing is cited for this lesson.");
  const items = evidence.slice(-MOST).map(async ({ ref, type }) => {
    /** @type {{ event: JournalEvent } | undefined} */
    const found = await get(
      `v1/observations/events/${encodeURIComponent(ref)}`,
      { project },
      signal,
    ).catch(absent);
    if (!found?.event?.context.run)
      return h("li", {}, h("span", "label", type ?? "reference"), h("code", {}, ref));
    const { type: kind, context, data = {}, occurred_at } = found.event;
    const href = addressOf("run", context.run ?? "", project, { event: ref });
    const gist = brief(payload(data.detail ?? data.error ?? data.arguments ?? data.output));
    const [what, verb] = data.tool ? [`${data.tool}`, kind.replace("tool.", "")] : [kind];
    const text = h("div", "grows", link(href, what), h("code", "muted under", gist));
    return h("li", {}, text, verb && badge(verb), when(occurred_at));
  });
  const rest =
    evidence.length > MOST &&
    h("li", "muted", `These are the latest ${MOST} of ${number(evidence.length)}.`);
  return h("ul", "card list", await Promise.all(items), rest);
}

/**
 * @param {Lesson} lesson
 * @param {string} project
 * @param {Visit} visit
 */
async function neighbours(lesson, project, { session, signal }) {
  /** @type {{ neighbors: { id: string, score: number }[] }} */
  const { neighbors } = await get(
    `${KNOWLEDGE}/embeddings/neighbors`,
    { id: lesson.id, project },
    signal,
  );
  const others = [
    ...(lesson.replacement_id
      ? [{ id: lesson.replacement_id, how: "replaced by", linked: false }]
      : []),
    ...(lesson.relationships ?? [])
      .slice(0, MOST)
      .map((one) => ({ id: one.target_id, how: one.type.replace("_", " "), linked: true })),
    ...(lesson.risk_sources ?? [])
      .slice(0, MOST)
      .map((id) => ({ id, how: "rests on", linked: false })),
    ...neighbors.map(({ id, score }) => ({ id, how: `${percent(score)} alike`, linked: false })),
  ];
  const items = [...Map.groupBy(others, (other) => other.id)].map(
    async ([id, [{ how, linked }]]) => {
      const other = await getLesson(id, project, signal).catch(absent);
      const text = other ? lessonLink(id, project, other.proposition) : h("code", {}, id);
      const dismiss = other && linked && may(session, "operator") && dismissal(lesson, id, project);
      return h(
        "li",
        {},
        h("span", "label", how),
        h("div", "grows", text),
        other && badge(other.state),
        dismiss,
      );
    },
  );
  return items.length > 0
    ? h("ul", "card list", await Promise.all(items))
    : h("p", "card padded muted", "No other lesson is linked to this one, or close to it.");
}

/** @param {Lesson} lesson */
function history({ history }) {
  const items = history.map(({ type, state, at, actor, reason, rule }, place) => {
    const what = sentence(type.replace("knowledge.", "").replace(/[._]/g, " ")).slice(0, -1);
    const text = h(
      "div",
      "grows",
      h("strong", {}, what),
      actor.id && ` by ${actor.id}`,
      h("span", "muted under", reason ?? rule),
    );
    return h("li", {}, text, state !== history[place - 1]?.state && badge(state), when(at));
  });
  return gradually(items.reverse(), (shown) => h("ol", "card list", shown), 25);
}
