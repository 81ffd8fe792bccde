// A screen on a page of its own, for the user whom the agent gave its link.

import { h, render } from "./dom.js";
import { icon } from "./icons.js";
import { toggleTheme } from "./theme.js";
import "./viewer.js";
import { code, empty, iconButton } from "./widgets.js";

const [workspace, key] = [location.pathname.split("/")[2], location.hash.slice(1)];
const state = { isBlank: true };

function status({ current, trouble }) {
  const problem = trouble?.message ?? current?.problem;
  if (problem) return h("p.verdict.bad", icon("alert"), problem);
  if (!current?.selection.length) return h("p.hint", "The agent made this page. It can read what you click here.");
  return h("p", h("span.verdict.good", icon("check")), "You chose", current.selection.map((choice) => code(choice)), h("span.hint", "Go back to the conversation to carry on."));
}

function draw() {
  const { current, trouble, isBlank } = state;
  const isRefused = trouble?.status === 403;
  document.title = `${current?.title ?? "Screen"} · napbox`;
  const waiting = isRefused
    ? empty("alert", "This link opens no screen", h("p", "Ask the agent for the whole link, with the part after the #."))
    : current && empty("screen", "Waiting for the agent", h("p", "Leave this page open. The next screen appears here by itself."));
  render(document.getElementById("app"),
    h("header",
      h("span.logo"),
      h("span.grow", h("strong", current?.title ?? "Screen"), " ", h("small", workspace)),
      h(`span.live.${trouble ? "bad" : "good"}`, trouble ? "Offline" : "Live"),
      iconButton("Light or dark", "contrast", toggleTheme)),
    h("main", h("napbox-screen", { workspace, "screen-key": key }), (isBlank || isRefused) && waiting),
    h("footer", { role: "status" }, !isRefused && status(state)));
}

addEventListener("screenchange", ({ detail }) => {
  Object.assign(state, detail);
  draw();
});
addEventListener("hashchange", () => location.reload());
draw();
