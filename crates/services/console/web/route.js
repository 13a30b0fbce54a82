// Addresses within the console, of the form `#/PAGE?QUERY`.

/** @param {Query} query */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const text = new URLSearchParams(given.map(([name, value]) => [name, `${value}`])).toString();
  return text && `?${text}`;
}

/**
 * @param {string} page
 * @param {Query} [query]
 */
export function address(page, query = {}) {
  return `#/${page}${search(query)}`;
}

/**
 * The address of one run, lesson or evaluation.
 * @param {"run" | "lesson" | "evaluation"} page
 * @param {string} id
 * @param {string | undefined} project
 * @param {Query} [query]
 */
export function addressOf(page, id, project, query = {}) {
  return address(page, { id, project, ...query });
}

export function here() {
  const [page, ...rest] = location.hash.slice(2).split("?");
  const query = Object.fromEntries(new URLSearchParams(rest.join("?")));
  return { page: page || "runs", query };
}

/**
 * Keeps a page's filters in its address, without leaving the page.
 * @param {Query} query
 */
export function remember(query) {
  history.replaceState(null, "", address(here().page, query));
}

/** Shows the present address afresh. */
export function reload() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}
