// A Target that answers at once, on the loopback port that it is given.
const { createServer } = require("node:http");

createServer(async (request, response) => {
  const chunks = await request.toArray();
  const { schema_version, run_id, case_id, input } = JSON.parse(Buffer.concat(chunks));
  const answer = { status: "completed", final_response: `Done: ${input.text}` };
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify({ schema_version, run_id, case_id, ...answer }));
}).listen(Number(process.argv[2]), "127.0.0.1");
