// Hears from napbox when something has changed, so that no page asks in vain.

import { noAnswer } from "./api.js";

/** napbox sends something every three seconds. */
export const SILENCE_MS = 8000;
const RETRY_MS = 1000;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Calls `tell(null)` for each change, and `tell(error)` while napbox cannot be heard, until `signal`.
 * `open(signal)` asks for the stream, which begins with a change.
 */
export async function listen(open, signal, tell) {
  while (!signal.aborted) {
    const attempt = new AbortController();
    const ended = AbortSignal.any([signal, attempt.signal]);
    // A browser has six connections to a server, which tabs in the background must not use up.
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: ended });
    if (document.hidden) {
      await new Promise((resolve) => ended.addEventListener("abort", resolve));
      continue;
    }
    await read(open, ended, tell).catch((error) => ended.aborted || tell(error.status ? error : noAnswer()));
    attempt.abort();
    await pause(RETRY_MS);
  }
}

async function read(open, signal, tell) {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watch();
  try {
    const response = await open(AbortSignal.any([signal, silence.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let chunk; !(chunk = await reader.read()).done; ) {
      clearTimeout(timer);
      timer = watch();
      // All else is an empty comment.
      if (/\w/.test(chunk.value)) tell(null);
    }
  } finally {
    clearTimeout(timer);
  }
}

/** As `listen`, for a loop: the result waits for the next change, and fails if napbox cannot be heard. */
export function changesOf(open, signal) {
  let news, wake;
  listen(open, signal, (trouble) => {
    news = { trouble };
    wake?.();
  });
  return async () => {
    if (!news) await new Promise((resolve) => (wake = resolve));
    const { trouble } = news;
    news = null;
    if (trouble) throw trouble;
  };
}
