// Text to take away: shown, copied or saved.

import { h } from "../core/dom.js";
import { redraw } from "../core/redraw.js";
import { icon } from "./icons.js";

let copied = null;

async function copy(text, button) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Plain HTTP off loopback has no clipboard API. If this fails too, the text is left selected.
    getSelection().selectAllChildren(button.closest("figure").querySelector("pre"));
    if (!document.execCommand("copy")) return;
  }
  copied = text;
  redraw();
  setTimeout(() => (copied = null), 1500);
}

function save(text, filename) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}

const asComments = (lines) =>
  lines.flatMap((line) => line.split(/[\n\r\u0085\u2028\u2029]/)).map((line) => `# ${line}\n`);

/** `warnings` are shown elsewhere on the page, and go with the text as comments when it is saved or copied. */
export function codeBlock(shown, { caption, filename, warnings = [] }) {
  const text = asComments(warnings).join("") + shown;
  const button = (name, label, onclick) => h("button.button.little", { type: "button", onclick }, icon(name), label);
  const actions = h(
    "span.row",
    filename && button("download", "Save", () => save(text, filename)),
    button(copied === text ? "good" : "copy", copied === text ? "Copied" : "Copy", (event) =>
      copy(text, event.currentTarget),
    ),
  );
  const parts = shown.split(/^([ ]*#.*)$/m).map((part, index) => (index % 2 ? h("span.comment", part) : part));
  const title = caption ?? filename;
  return h(
    "figure.code",
    h("figcaption.spread", h("span.name", title), actions),
    h("pre", { tabindex: 0, "aria-label": title }, parts),
  );
}
