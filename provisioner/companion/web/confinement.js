// Finds out whether this browser obeys the header Connection-Allowlist. Nothing else keeps a script from WebRTC.

import { h } from "./dom.js";

const PATIENCE_MS = 20_000;
let answer;

/** In doubt it does not. */
export function isConfining() {
  return (answer ??= new Promise((resolve) => {
    const probe = h("iframe", { src: "/assets/probe.html", sandbox: "allow-scripts" });
    const holder = h("div", { hidden: true });
    const listening = new AbortController();
    const end = (isObeyed) => {
      listening.abort();
      holder.remove();
      resolve(isObeyed);
    };
    addEventListener("message", ({ source, data }) => source === probe.contentWindow && end(data === true), { signal: listening.signal });
    setTimeout(end, PATIENCE_MS, false);
    // It is no part of the page, so nothing that looks for the screen's frame is to find it.
    holder.attachShadow({ mode: "closed" }).append(probe);
    document.body.append(holder);
  }));
}
