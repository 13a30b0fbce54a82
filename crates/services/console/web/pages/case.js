// Makes a run a case. The file goes to the browser, and nothing is written on the node.

import { get } from "../api.js";
import { h } from "../dom.js";
import { block, dialog } from "../widgets.js";

/** @param {Run} run */
export async function offerCase(run) {
  /** @type {{ file: string, text: string, calls: number, live_tools: string[], has_agent: boolean }} */
  const draft = await get(`v1/cases/${encodeURIComponent(run.id)}`, { project: run.project });
  const live = draft.calls > 0 && draft.live_tools.length > 0;
  const flags = (draft.calls > 0 ? " --replay" : "") + (live ? " --allow-live-tools" : "");
  const content = [
    block(draft.text),
    h("p", {}, "Save the file in ", h("code", {}, "cases/"), " beside your agent, and try it:"),
    h("pre", "command", `pillion eval cases/${draft.file}${flags}`),
    live &&
      h(
        "p",
        "notice warn",
        `A replay would really run ${draft.live_tools.join(", ")}. `,
        "For an MCP server's tools, start it with `pillion mcp-wrap` and record again.",
      ),
    !draft.has_agent &&
      h(
        "p",
        "notice warn",
        "The run does not say how its agent is started: add `agent` to the file.",
      ),
    h(
      "p",
      "muted",
      "Secrets are redacted. Other private text is not, so read it before you commit it.",
    ),
  ];
  const download = () => {
    const href = URL.createObjectURL(new Blob([draft.text], { type: "application/yaml" }));
    h("a", { href, download: draft.file }).click();
    URL.revokeObjectURL(href);
  };
  dialog("A case from this run", content, { label: "Download", run: download });
}
