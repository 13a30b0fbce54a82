// What a browser without a session sees.

import { signInWithToken } from "../api.js";
import { fill, h } from "../dom.js";
import { reload } from "../route.js";
import { field, problem } from "../widgets.js";

/** @param {unknown} why what went wrong before, if anything did */
export function signInPage(why) {
  const failure = h("div", "", why !== undefined && problem(why));
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    signInWithToken(token.value.trim()).then(reload, (error) => fill(failure, problem(error)));
  };
  return h(
    "div",
    "card padded stack sign-in",
    h("h1", {}, "Sign in"),
    failure,
    h("p", {}, "Run this in the folder where the node runs, and open the link that it prints."),
    h("pre", "command", "pillion console"),
    h(
      "form",
      { class: "filters", onsubmit },
      field("Or paste a token", token, "grows"),
      h("button", "primary", "Sign in"),
    ),
  );
}
