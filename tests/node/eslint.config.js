// For all the project's JavaScript and TypeScript. .ci/run runs it from the root of the checkout.

import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import html from "eslint-plugin-html";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/target/", "dist/"]),
  js.configs.recommended,
  { files: ["provisioner/companion/web/*.html"], plugins: { html }, languageOptions: { sourceType: "script" } },
  { files: ["provisioner/companion/web/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  { files: ["**/*.ts"], extends: [typescript.configs.strict] },
);
