// <napbox-screen workspace screen-key>: shows a workspace's screen and reports its clicks. It never sees the token.

import { send } from "./api.js";
import { changesOf } from "./changes.js";
import { h } from "./dom.js";
import { theme } from "./theme.js";

const RETRY_MS = 2000;
/** A script on the screen can make clicks up without end. */
const MAX_WAITING_CLICKS = 20;

class Screen extends HTMLElement {
  #frame = h("iframe", { src: "/assets/frame.html", sandbox: "allow-scripts", title: "Screen" });
  #version = 0;
  #clicks = [];
  #leaving;

  connectedCallback() {
    this.#leaving = new AbortController();
    const { signal } = this.#leaving;
    this.#version = 0;
    this.#frame.addEventListener("load", () => this.#follow(signal), { once: true, signal });
    addEventListener("message", (event) => this.#hear(event), { signal });
    addEventListener("themechange", () => this.#tell({}), { signal });
    this.append(this.#frame);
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
        if (current.html !== null) this.#tell(current);
        if (current.html !== null || current.version === 0) this.classList.toggle("blank", !current.html?.trim());
        this.#version = current.version;
        this.#report({ current, isBlank: this.classList.contains("blank"), trouble: null });
        await nextChange();
      } catch (trouble) {
        this.#report({ trouble });
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  #hear({ source, data }) {
    if (source !== this.#frame.contentWindow || typeof data.click?.choice !== "string") return;
    const { choice, text, id, selected, selection } = data.click;
    if (this.#clicks.length >= MAX_WAITING_CLICKS) return;
    if (this.#clicks.push({ screen_id: data.screen_id, choice, text, id, selected, selection }) === 1) this.#deliver();
  }

  /** In order. A click waits while napbox is away, and is dropped only if napbox refuses it. */
  async #deliver() {
    while (this.#clicks.length && this.isConnected) {
      const refusal = await this.#post("clicks", { click: this.#clicks[0] }).then(() => null, (error) => error);
      const isAway = refusal?.status === 0 || refusal?.status >= 500;
      this.#report({ refusal: isAway ? null : refusal });
      await new Promise((resolve) => setTimeout(resolve, isAway ? RETRY_MS : 50));
      if (!isAway) this.#clicks.shift();
    }
  }
}

customElements.define("napbox-screen", Screen);
