// Questions to the operator, and brief messages.

import { h } from "./dom.js";
import { button } from "./widgets.js";

export function toast(text) {
  const element = h("div.toast", { onclick: () => element.remove() }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), 10_000);
}

/** `submit` gets the form's values. If it fails, the dialog stays, with what was typed. */
export function ask(title, body, { verb, submit, kind = "primary" } = {}) {
  const failure = h("p.failure", { role: "alert" });
  const confirm = verb && h(`button.button.${kind}`, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      failure.textContent = error.message;
      confirm.disabled = false;
    }
  };
  const footer = h("footer", button(verb ? "Cancel" : "Close", () => dialog.close()), confirm);
  const dialog = h("dialog", { "aria-label": title }, h("form", { onsubmit }, h("h2", title), body, failure, footer));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export const field = (label, control) => h("label.field", h("span", label), control);
