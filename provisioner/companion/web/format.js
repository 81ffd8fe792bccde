// Numbers, times and links as people read them.

import { h } from "./dom.js";

let skew = 0;

/** The browser's clock may differ from napbox's. */
export const setClock = (now) => (skew = now - Date.now());

export const number = (value) => value.toLocaleString("en");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export function duration(ms) {
  if (ms < 1) return "<1 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${+(ms / 1000).toFixed(ms < 10_000 ? 1 : 0)} s`;
  const seconds = Math.round(ms / 1000);
  const parts = [[seconds / 86_400, "day"], [(seconds / 3600) % 24, "h"], [(seconds / 60) % 60, "min"], [seconds % 60, "s"]];
  const text = (amount, unit) => (unit === "day" ? count(amount, unit) : `${amount} ${unit}`);
  return parts.filter(([amount]) => amount >= 1).map(([amount, unit]) => text(Math.floor(amount), unit)).join(" ");
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${+(bytes / 1000 ** power).toFixed(1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Output as a terminal would leave it: without escape codes, and with only the last version of an overwritten line. */
export function plain(output) {
  // eslint-disable-next-line no-control-regex
  const text = output.replace(/\x1b(\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*\x07?|[ -/]*[0-~]?)/g, "");
  return text.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

const stamp = (ms, text) => h("time", { title: new Date(ms).toLocaleString() }, text);

export function ago(ms) {
  const age = Date.now() + skew - ms;
  const whole = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"]].find(([size]) => age >= size);
  return stamp(ms, whole ? `${Math.floor(age / whole[0])} ${whole[1]} ago` : "just now");
}

export const isPast = (ms) => ms <= Date.now() + skew;

export function until(ms) {
  const left = ms - Date.now() - skew;
  return stamp(ms, left > 0 ? `in ${duration(left < 60_000 ? Math.ceil(left / 1000) * 1000 : Math.round(left / 60_000) * 60_000)}` : "now");
}

export const clock = (ms) => stamp(ms, new Date(ms).toLocaleTimeString("en-GB"));

export function day(ms) {
  const date = new Date(ms);
  const isToday = date.toDateString() === new Date(Date.now() + skew).toDateString();
  return isToday ? "Today" : date.toLocaleDateString(undefined, { dateStyle: "full" });
}

export const link = (...parts) => `#/${parts.filter(Boolean).map(encodeURIComponent).join("/")}`;
export const planLink = (workspace, plan) => link(workspace, `${plan.kind}s`, plan.id);
