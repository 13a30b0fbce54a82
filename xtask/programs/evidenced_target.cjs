// A Target with evidence, on the loopback port that it is given. Its answer is a JSON object that
// holds the task as many times as the second argument says.
const { createServer } = require("node:http");

const cases = new Map();

function answer({ schema_version, run_id, case_id, input }) {
  cases.set(run_id, case_id);
  const final_response = JSON.stringify({ done: input.text.repeat(Number(process.argv[3])) });
  const more = { evidence_ref: `/v1/evidence/${run_id}`, usage: { model_calls: 3, total_tokens: 90 } };
  return { schema_version, run_id, case_id, status: "completed", final_response, ...more };
}

function evidence(run_id) {
  const at = new Date().toISOString();
  const steps = ["lookup_order", "refund_order"].flatMap((name) => [
    ["tool.call", { call_id: name, name, arguments: { order: 7 } }],
    ["tool.result", { call_id: name, name, result: "done", is_error: false }],
  ]);
  const events = steps.map(([type, data], sequence) => {
    const place = { event_id: `${run_id}:event:${sequence}`, sequence, occurred_at: at };
    return { ...place, source: "shop", type, data: { ...data, attributes: {} } };
  });
  const ids = { schema_version: "target-evidence-v1", run_id, case_id: cases.get(run_id) };
  const seen = { assurance_level: "L2", observed_channels: ["messages", "tools"] };
  return { ...ids, ...seen, started_at: at, finished_at: at, events };
}

createServer({ keepAliveTimeout: 0 }, async (request, response) => {
  const body = Buffer.concat(await request.toArray());
  const reply = body.length ? answer(JSON.parse(body)) : evidence(request.url.split("/").at(-1));
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify(reply));
}).listen(Number(process.argv[2]), "127.0.0.1");
