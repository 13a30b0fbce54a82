export { Client, connect } from "./client.js";
export { program } from "./program.js";
export { PillionError } from "./request.js";
export { Observer } from "./observer.js";
export { serveTarget } from "./target.js";

/** @typedef {import("./api.js").components["schemas"]} Schemas The types of the HTTP API. */
/** @typedef {import("./api.js").paths} Paths Its routes. */
/** @typedef {import("./client.js").CallOptions} CallOptions */
/** @typedef {import("./target.js").Agent} Agent */
/** @typedef {import("./target.js").Target} Target */
/** @typedef {import("./target.js").TargetOptions} TargetOptions */
