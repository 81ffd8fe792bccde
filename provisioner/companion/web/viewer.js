// <napbox-screen workspace screen-key>: shows a workspace's screen and reports its clicks. It never sees the token.

import { send } from "./api.js";
import { changesOf } from "./changes.js";
import { h } from "./dom.js";
import { theme } from "./theme.js";
import { isConfining } from "./confinement.js";
import { button, notice } from "./widgets.js";

const RETRY_MS = 2000;
/** A script on the screen can make clicks up without end. */
const MAX_WAITING_CLICKS = 20;

class Screen extends HTMLElement {
  #notices = h("div.screen-notices");
  #frame = h("iframe", { src: "/assets/frame.html", sandbox: "allow-scripts", title: "Screen" });
  #leaving;
  #version = 0;
  #current;
  #clicks = [];
  /** Of this version: the frame's last click, napbox's `seq` for it, and why one was refused or its script is off. */
  #view = {};

  connectedCallback() {
    this.#leaving = new AbortController();
    const { signal } = this.#leaving;
    this.#version = 0;
    this.#frame.addEventListener("load", () => this.#follow(signal), { once: true, signal });
    addEventListener("message", (event) => this.#hear(event), { signal });
    addEventListener("themechange", () => this.#tell({}), { signal });
    this.append(this.#notices, this.#frame);
  }

  disconnectedCallback() {
    this.#leaving.abort();
  }

  #tell(message) {
    this.#frame.contentWindow?.postMessage({ ...message, theme: theme() }, "*");
  }

  #report(detail) {
    this.dispatchEvent(new CustomEvent("screenchange", { detail, bubbles: true }));
  }

  async #post(path, body) {
    const [workspace, key] = [this.getAttribute("workspace"), this.getAttribute("screen-key")];
    return (await send(`/screens/${workspace}/${path}`, { body: { key, ...body } })).json();
  }

  async #follow(signal) {
    const [workspace, key] = [this.getAttribute("workspace"), this.getAttribute("screen-key")];
    const nextChange = changesOf((signal) => send(`/screens/${workspace}/changes`, { body: { key }, signal }), signal);
    while (!signal.aborted) {
      try {
        const current = await this.#post("current", { version: this.#version });
        this.#take(current, await isConfining());
        this.#report({ current, isBlank: this.classList.contains("blank"), trouble: null });
        await nextChange();
      } catch (trouble) {
        this.#report({ trouble });
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  #take({ html, ...current }, runsScript) {
    const { screen_id, version, picks, cursor } = current;
    const hasNewClicks = cursor !== this.#current?.cursor;
    [this.#current, this.#version] = [current, version];
    if (html !== null || version === 0) this.classList.toggle("blank", !html?.trim());
    if (html !== null) {
      this.#change({ heard: 0, seq: 0, refusal: null, scriptIsOff: null });
      this.#tell({ html, runsScript, screen_id, version, picks, heard: 0 });
    } else if (hasNewClicks) {
      this.#tellPicks();
    }
  }

  /** Only once they include this view's own clicks. */
  #tellPicks() {
    const { heard, seq } = this.#view;
    if (!this.#clicks.length && this.#current?.cursor >= seq) this.#tell({ picks: this.#current.picks ?? [], heard });
  }

  #change(view) {
    const { refusal, scriptIsOff } = Object.assign(this.#view, view);
    const allow = () => {
      this.#change({ scriptIsOff: null });
      this.#tell({ runsScript: true });
    };
    const notices = [
      scriptIsOff === "unconfined" && notice("warn",
        h("p", h("b", "This screen's script is off. "), "This browser cannot keep it from the network, where it could send anything that the agent knows."),
        button("Run the script", allow, { kind: "small" })),
      scriptIsOff === "left" && notice("warn", h("p", "This screen tried to open another page, so it is shown without its script.")),
      refusal && notice("bad", h("p", { role: "alert" }, `Your click was not recorded: ${refusal.message}`)),
    ];
    this.#notices.replaceChildren(...notices.filter(Boolean));
  }

  #hear({ source, data: { screen_id, version, click, scriptIsOff } }) {
    if (source !== this.#frame.contentWindow) return;
    const isPresent = version === this.#version;
    if (scriptIsOff && isPresent) this.#change({ scriptIsOff });
    if (typeof click?.choice !== "string") return;
    const { number, choice, text, id, selected, selection, replaces } = click;
    if (isPresent) this.#view.heard = number;
    if (this.#clicks.length >= MAX_WAITING_CLICKS) return;
    if (this.#clicks.push({ screen_id, version, choice, text, id, selected, selection, replaces }) === 1) this.#deliver();
  }

  /** In order. A click waits while napbox is away, and is dropped only if napbox refuses it. */
  async #deliver() {
    while (this.#clicks.length && this.isConnected) {
      const outcome = await this.#post("clicks", { click: this.#clicks[0] }).then(({ seq }) => ({ seq, refusal: null }), (refusal) => ({ refusal }));
      const isAway = outcome.refusal?.status === 0 || outcome.refusal?.status >= 500;
      if (!isAway) this.#change(outcome);
      await new Promise((resolve) => setTimeout(resolve, isAway ? RETRY_MS : 50));
      if (!isAway) this.#clicks.shift();
    }
    this.#tellPicks();
  }
}

customElements.define("napbox-screen", Screen);
