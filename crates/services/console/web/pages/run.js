// One run.

import { control, getRun, may } from "../api.js";
import { fill, h, released } from "../dom.js";
import { count, date, duration, number, sentence } from "../format.js";
import { addressOf, reload } from "../route.js";
import {
  badge,
  block,
  button,
  dialog,
  heading,
  lessonLink,
  link,
  live,
  section,
  stats,
} from "../widgets.js";
import { offerCase } from "./case.js";
import { timeline } from "./timeline.js";

/** @type {Map<string, string>} */
const LESSON_EVENTS = new Map([
  ["knowledge.proposed", "Learned"],
  ["knowledge.confirmed", "Confirmed"],
  ["knowledge.challenged", "Challenged"],
  ["hint.offered", "Offered"],
]);

/** @param {Visit} visit */
export async function runPage({ id, query, session, signal }) {
  let detail = await getRun(id, query.project, signal);
  const [top, bottom] = [h("div", "stack"), h("div", "stack")];
  const steps = timeline(query.event);
  const draw = () => {
    fill(top, summary(detail, session));
    steps.show(detail);
    fill(bottom, unobserved(detail), consequences(detail));
  };
  const isOpen = () => ["running", "idle"].includes(detail.run.status);
  const refresh = async () => {
    const size = () => `${detail.run.status} ${detail.events.length}`;
    const before = size();
    detail = await getRun(detail.run.id, detail.run.project, signal);
    await released();
    if (size() !== before) draw();
    return isOpen();
  };
  draw();
  return [isOpen() && live(signal, refresh), top, steps.element, bottom];
}

/**
 * @param {Run} run
 * @param {Session} session
 */
function action(run, session) {
  if (run.status !== "running") return button("Make a case", () => offerCase(run), "primary");
  // To the verb, the handle "0" stands for every run.
  if (!may(session, "operator") || run.project !== session.node_project || run.id === "0") return;
  const effect = h("p", {}, "Its calls through Pillion are ended, and further ones refused.");
  const cancel = () => control("Cancel", { handle: run.id }).then(reload);
  const ask = () =>
    dialog("Stop this run?", effect, { label: "Stop run", style: "danger", run: cancel });
  return button("Stop run", ask, "danger");
}

/**
 * @param {RunDetail} detail
 * @param {Session} session
 */
function summary({ run, task, answer, events }, session) {
  const failure = events.findLast((event) => event.type === "run.failed")?.data?.error;
  const split =
    run.input_tokens !== undefined &&
    `${number(run.input_tokens)} in, ${number(run.output_tokens)} out`;
  const about = [
    badge(run.status),
    h("span", {}, date(run.started_at)),
    run.project && h("span", {}, `project ${run.project}`),
    h("code", {}, run.id),
  ];
  return [
    heading(run.title || run.id, about, action(run, session)),
    run.gaps && h("p", "notice warn", "This run has gaps: a part of it could not be recorded."),
    run.status === "failed" &&
      typeof failure === "string" &&
      h("p", "notice bad", failure.slice(0, 2000)),
    stats([
      ["Time", duration(run.duration_ms)],
      ["Model calls", number(run.model_calls)],
      ["Tool calls", number(run.tool_calls)],
      ["Failed calls", number(run.errors)],
      ["Tokens", number(run.total_tokens), split],
    ]),
    task && task.trim() !== run.title && section("Task", block(task, "card prose")),
    answer && section("Answer", block(answer, "card prose")),
  ];
}

/** @param {RunDetail} detail */
function unobserved({ unobserved }) {
  const alike = [...Map.groupBy(unobserved, (part) => part.detail)].slice(0, 50);
  const items = alike.map(([text, all]) =>
    h("li", {}, sentence(text), all.length > 1 && h("span", "muted", count(all.length, "call"))),
  );
  return items.length > 0 && section("Not observed", h("ul", "card list", items));
}

/**
 * The lessons and evaluations that the run had to do with.
 * @param {RunDetail} detail
 */
function consequences({ run, events }) {
  const items = events.flatMap(({ type, data = {} }) => {
    if (type === "eval.trial") {
      const href = addressOf("evaluation", data.evaluation, run.project);
      return [
        ["Evaluated", link(href, `${data.suite}: ${data.case_id}`), badge(`${data.outcome}`)],
      ];
    }
    const label = LESSON_EVENTS.get(type);
    const text = `${data.proposition ?? data.knowledge_id}`;
    return label ? [[label, lessonLink(data.knowledge_id, run.project, text)]] : [];
  });
  const list = items
    .slice(0, 100)
    .map(([label, ...rest]) => h("li", {}, h("span", "label", label), rest));
  return list.length > 0 && section("Lessons and evaluations", h("ul", "card list", list));
}
