// The user's own job file, pasted, chosen or dropped. It may hold secrets, so it stays out of the URL and of storage.

import { ask } from "../../core/ask.js";
import { h } from "../../core/dom.js";
import { list, number } from "../../core/format.js";
import { redraw } from "../../core/redraw.js";
import { currentRoute, setParams } from "../../core/route.js";
import { field, select, textField } from "../../parts/controls.js";
import { labelOf } from "../../parts/field-names.js";
import { MOST_NODES, showFit } from "../../parts/fit-answer.js";
import { answer, card, failure, notice } from "../../parts/layout.js";
import { LARGEST_JOB_FILE, SCHEDULER_TITLES } from "../../vocabulary.js";

const TYPING_MS = 500;
const GAP_MS = 2000;
const PATIENCE_MS = 10_000;
const TOO_LARGE = `A job file may have at most ${number(LARGEST_JOB_FILE)} characters.`;

/** `typed` is in the box, and `text` is what was last asked about. */
const file = { typed: "", text: "", problem: null };
let typing;

function use(text, problem = null) {
  clearTimeout(typing);
  Object.assign(file, { typed: text, text, problem });
  redraw();
}

function type(event) {
  file.typed = event.target.value;
  clearTimeout(typing);
  typing = setTimeout(() => use(file.typed), TYPING_MS);
  redraw();
}

function open(chosen) {
  if (!chosen) return;
  if (currentRoute().params.view !== "file") setParams({ view: "file" });
  if (chosen.size > 4 * LARGEST_JOB_FILE) return use("", `${chosen.name} is too large. ${TOO_LARGE}`);
  const reader = new FileReader();
  reader.onload = () => use(reader.result);
  reader.onerror = () => use("", `${chosen.name} could not be read.`);
  reader.readAsText(chosen);
}

const holdsFiles = (event) => event.dataTransfer.types.includes("Files");

export const dropTarget = {
  ondragover: (event) => holdsFiles(event) && event.preventDefault(),
  ondrop: (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    open(event.dataTransfer.files[0]);
  },
};

function form(site) {
  const choose = (event) => {
    open(event.target.files[0]);
    // The same file may be chosen again once it has been edited.
    event.target.value = "";
  };
  const actions = h(
    "span.row",
    file.typed && h("button.button.little", { type: "button", onclick: () => use("") }, "Clear"),
    h("label.button.little.chooser", "Choose a file", h("input.unseen", { type: "file", onchange: choose })),
  );
  const box = h("textarea", {
    "aria-label": "The job file",
    placeholder: "Paste the file here, or drop it on this page",
    rows: 18,
    wrap: "off",
    spellcheck: "false",
    autocomplete: "off",
    autocapitalize: "off",
    value: file.typed,
    oninput: type,
  });
  const sources = [["", "Any source"], ...site.sources.map(({ name }) => [name, name])];
  return h(
    "form.card",
    { "aria-label": "Your job", onsubmit: (event) => event.preventDefault() },
    h("header", h("h2", "Your job"), actions),
    h(
      "div.body.stack",
      box,
      h(
        "div.fields",
        textField("namespace", { hint: "If the file names none" }),
        textField("user", { hint: "Who would submit it" }),
        field(labelOf("source"), select("source", sources), { full: true }),
      ),
    ),
    h("footer", "The file goes to the gputally server to be checked. It is never submitted, stored or logged."),
  );
}

function result(site, { namespace, user, source }) {
  const problem = file.problem ?? (file.text.length > LARGEST_JOB_FILE && TOO_LARGE);
  if (problem) return failure("Check the file", { message: problem, isFinal: true });
  if (!file.text.trim()) {
    const titles = [...new Set(site.sources.map(({ type }) => SCHEDULER_TITLES[type] ?? type))];
    return notice("No file yet", titles.length > 0 && `This site can check job files for ${list(titles)}.`);
  }
  const given = Object.entries({ namespace, user, source }).filter(([, value]) => value);
  const body = { text: file.text.toWellFormed(), ...Object.fromEntries(given), limit: MOST_NODES };
  const fit = ask("fit file", "v1/fit", { body, version: site.version, gap: GAP_MS, patience: PATIENCE_MS });
  const failed = fit.error?.isFinal ? "Check the file" : "There is no answer";
  const outdated = fit.outdated || (!fit.error && file.typed !== file.text);
  return answer({ ...fit, outdated }, failed, (data) => showFit(data, { whole: true }));
}

export function ownFile(site, params) {
  return h("div.halves", { key: "file" }, form(site), card({ key: "fit" }, result(site, params)));
}
