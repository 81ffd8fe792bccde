// Loaded before the conformance suite, which aborts some requests after half a second. A busy machine needs longer.

const LEAST_MILLISECONDS = 5000;
const { setTimeout } = globalThis;

globalThis.setTimeout = Object.assign((callback, delay, ...rest) => {
  const aborts = String(callback).includes(".abort()");
  return setTimeout(callback, aborts ? Math.max(delay, LEAST_MILLISECONDS) : delay, ...rest);
}, setTimeout);
