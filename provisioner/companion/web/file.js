// One file, in place. It becomes text or an image and never a document, so no script of its own can run.

import { download, fetchFile } from "./api.js";
import { toast } from "./dialogs.js";
import { h } from "./dom.js";
import { size } from "./format.js";
import { hint, iconButton } from "./widgets.js";

const MAX_TEXT_BYTES = 250_000;
const MAX_IMAGE_BYTES = 20_000_000;
const IMAGE_TYPES = new Map(Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp", avif: "avif", bmp: "bmp", ico: "x-icon", svg: "svg+xml" }));

/** The file that was asked for last. Its content stays while a newer version loads. */
let shown = {};

export function saveButton({ page }, path) {
  return iconButton(`Download ${path.split("/").pop()}`, "download", () => download(page.id, path).catch((error) => toast(error.message)));
}

/** `path` may be that of a link to `file`. */
export function fileView(app, file, path) {
  const [place, version] = [`${app.page.id} ${path}`, `${file.path} ${file.size} ${file.modified}`];
  if (shown.place !== place) shown = { place };
  if (shown.version !== version && !shown.isLoading) reload(app, Object.assign(shown, { version, isLoading: true }), file, path);
  const { text, image, note } = shown.content ?? { note: "Loading…" };
  return [
    image && h("div.picture", h("img", { src: image, alt: path.split("/").pop() })),
    text && h("div.source", h("pre", { "aria-hidden": "true" }, lineNumbers(text)), h("pre", { "aria-label": "Content" }, text)),
    note && h("div.body", hint(note)),
  ];
}

async function reload(app, state, file, path) {
  state.content = await load(app.page.id, file, path).catch((error) => {
    // Coming back to it tries again.
    addEventListener("hashchange", () => (state.version = null), { once: true });
    return { note: error.message };
  });
  state.isLoading = false;
  app.draw();
}

async function load(workspace, file, path) {
  if (!file.size) return { note: "This file is empty." };
  const imageType = IMAGE_TYPES.get(file.path.split(".").pop().toLowerCase());
  if (imageType && file.size > MAX_IMAGE_BYTES) return { note: `An image of over ${size(MAX_IMAGE_BYTES)} is not shown. Download it to see it.` };
  const start = await readStart(await fetchFile(workspace, path), imageType ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES);
  const image = imageType && (await imageAddress(start, `image/${imageType}`));
  if (image) return { image };
  const bytes = new Uint8Array(await start.slice(0, MAX_TEXT_BYTES).arrayBuffer());
  const isCut = file.size > MAX_TEXT_BYTES;
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  // As a stream, so that half a character at the cut is left out.
  const text = new TextDecoder(encoding).decode(bytes, { stream: isCut });
  if (text.includes("\0")) return { note: "This is neither text nor an image that the browser can show. Download it to open it." };
  return { text, note: isCut && `This is the first ${size(MAX_TEXT_BYTES)} of ${size(file.size)}. Download it for the rest.` };
}

async function readStart(response, maxBytes) {
  const [reader, chunks] = [response.body.getReader(), []];
  for (let bytes = 0, chunk; bytes < maxBytes && !(chunk = await reader.read()).done; bytes += chunk.value.length) chunks.push(chunk.value);
  await reader.cancel();
  return new Blob(chunks);
}

/** Null if it is no image after all. An address of `blob:` would have this page's origin, if it were opened in a tab. */
async function imageAddress(content, type) {
  const reader = new FileReader();
  reader.readAsDataURL(content.slice(0, content.size, type));
  await new Promise((resolve) => (reader.onloadend = resolve));
  const image = h("img", { src: reader.result });
  return new Promise((resolve) => Object.assign(image, { onload: () => resolve(reader.result), onerror: () => resolve(null) }));
}

function lineNumbers(text) {
  return text.replace(/\n$/, "").split("\n").map((_, index) => index + 1).join("\n");
}
