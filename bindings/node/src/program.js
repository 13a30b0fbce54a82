import { fileURLToPath } from "node:url";

/** The path of the `pillion` command in this package. */
export const program = fileURLToPath(new URL("../bin/pillion", import.meta.url));
