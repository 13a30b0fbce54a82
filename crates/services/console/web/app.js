// Shows the page that the address names.

import { ApiError, get, hasToken, may, signInWithCode, signOut } from "./api.js";
import { fill, h } from "./dom.js";
import { comparePage } from "./pages/compare.js";
import { evaluationPage } from "./pages/evaluation.js";
import { evaluationsPage } from "./pages/evaluations.js";
import { knowledgePage } from "./pages/knowledge.js";
import { lessonPage } from "./pages/lesson.js";
import { nodePage } from "./pages/node.js";
import { queuePage } from "./pages/queue.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { address, here, reload } from "./route.js";
import { button, heading, problem, select } from "./widgets.js";

/** @type {Map<string, [tab: string, show: (visit: Visit) => Promise<Child>]>} */
const PAGES = new Map([
  ["runs", ["Runs", runsPage]],
  ["run", ["Runs", runPage]],
  ["compare", ["Runs", comparePage]],
  ["knowledge", ["Knowledge", knowledgePage]],
  ["lesson", ["Knowledge", lessonPage]],
  ["queue", ["Queue", queuePage]],
  ["evaluations", ["Evaluations", evaluationsPage]],
  ["evaluation", ["Evaluations", evaluationPage]],
  ["node", ["Node", nodePage]],
]);

const THEME = "pillion.theme";

const bar = h("header", "bar");
const main = h("main", { tabindex: -1, class: "stack" });
let leaving = new AbortController();

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.body.append(
  button("Skip to content", () => main.focus(), "skip"),
  bar,
  main,
);
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  const typing = document.activeElement?.closest("input, textarea, select, dialog");
  if (event.key === "/" && !typing && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
show();

async function show() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  document.querySelector("dialog")?.close();
  main.ariaBusy = "true";
  const refusal = await redeemLink();
  const { page, query } = here();
  const [tab, render] = PAGES.get(page) ?? [];
  /** @type {Session | undefined} */
  let session;
  let content;
  try {
    const known = (session = /** @type {Session} */ (await get("v1/console/session", {}, signal)));
    if (!render) throw new Error("the console has no such page");
    content = await render({ id: query.id ?? "", query, session: known, signal });
  } catch (error) {
    const ended = hasToken() ? new Error("your session has ended") : undefined;
    content =
      error instanceof ApiError && error.status === 401
        ? signInPage(refusal ?? ended)
        : [heading("This page cannot be shown", "", button("Try again", reload)), problem(error)];
  }
  if (signal.aborted) return;
  fill(bar, navigation(session, tab));
  fill(main, content);
  main.ariaBusy = null;
  document.title = `${main.querySelector("h1")?.textContent} · Pillion`;
  const wanted = /** @type {HTMLElement | null} */ (main.querySelector("[autofocus]"));
  scrollTo(0, 0);
  (wanted ?? main).focus({ preventScroll: !wanted });
}

/** Uses the code of a sign-in link, once it is out of the address. Gives the failure, if any. */
async function redeemLink() {
  const { page, query } = here();
  if (page !== "sign-in") return;
  history.replaceState(null, "", address("runs"));
  return signInWithCode(query.code ?? "").catch((/** @type {unknown} */ error) => error);
}

/**
 * @param {Session | undefined} session
 * @param {string | undefined} current
 */
function navigation(session, current) {
  const logo = h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 });
  const brand = h("span", "brand", logo, "Pillion");
  if (!session) return [brand, h("nav"), themes()];
  const tabs = [
    "Runs",
    "Knowledge",
    may(session, "operator") && "Queue",
    "Evaluations",
    session.node_project !== null && "Node",
  ];
  const links = tabs.map(
    (tab) =>
      tab &&
      h("a", { href: address(tab.toLowerCase()), "aria-current": tab === current && "page" }, tab),
  );
  return [
    brand,
    h("nav", { "aria-label": "Pages" }, links),
    h("span", "muted who", `${session.subject} · ${session.role}`),
    themes(),
    hasToken() && button("Sign out", signOut),
  ];
}

function themes() {
  const { dataset } = document.documentElement;
  const choice = select(
    "theme",
    { "": "System theme", light: "Light", dark: "Dark" },
    dataset.theme,
  );
  choice.ariaLabel = "Theme";
  choice.onchange = () => localStorage.setItem(THEME, (dataset.theme = choice.value));
  return choice;
}
