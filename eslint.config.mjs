import js from "@eslint/js";
import globals from "globals";
import { readFileSync } from "node:fs";

// A page joins model.js to one view, so a view sees what model.js declares.
const shared = readFileSync("dbn/report/explorer/model.js", "utf8").matchAll(/^(?:const|function) (\w+)/gm);
const names = [...shared].map((match) => match[1]);

export default [
  js.configs.recommended,
  { languageOptions: { sourceType: "script", globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/model.js"], rules: { "no-redeclare": ["error", { builtinGlobals: false }], "no-unused-vars": ["error", { vars: "local" }] } },
  { ignores: ["**/model.js"], languageOptions: { globals: Object.fromEntries(names.map((name) => [name, "readonly"])) } },
];
