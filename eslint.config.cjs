// CommonJS, so that NODE_PATH finds the rules where `cargo xtask lint-js` has installed them.
const js = require("@eslint/js");

module.exports = [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the globals of each folder.
      "no-undef": "off",
      eqeqeq: ["error", "smart"],
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Recorded text must stay text: build elements with `h`.",
        })),
      ],
    },
  },
];
