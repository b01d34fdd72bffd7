// A job file that will schedule, to copy or save.

import { apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { askCapabilities } from "../../core/capabilities.js";
import { h } from "../../core/dom.js";
import { list } from "../../core/format.js";
import { codeBlock } from "../../parts/code.js";
import { checkbox, moreFields, segments, textField } from "../../parts/controls.js";
import { icon } from "../../parts/icons.js";
import { answer, card, notes, notice } from "../../parts/layout.js";

const TITLE = "Job file";
const IN_THE_FORM = ["copies", "namespace"];

function control(name) {
  if (name === "bin_pack") return checkbox(name);
  return textField(name, name === "command" ? { placeholder: "python train.py --epochs 3", full: true } : {});
}

function show({ text, filename, rule, source, fits_now: fits, fit, notes: remarks }) {
  const doubt = fit?.verdict === "unknown" ? "It is not known whether this job can start" : "This job cannot start";
  return h(
    "div.body.stack.tight",
    fits === false && h("p.row.will-wait", icon("warning"), h("b.name", `${doubt} in ${source} now.`)),
    rule && codeBlock(rule, { caption: "In the rule" }),
    codeBlock(text, { caption: `${filename}, for ${source}`, filename }),
    notes(remarks),
  );
}

/** The source whose format is shown unless one is chosen, and the source that the file on show was written for. */
let preferred = {};
let written = null;

/** The best source when the job was first asked about. It holds still to be read, until it has no room. */
function preferredSource(question, fit, full) {
  const best = fit.data?.nodes[0]?.source;
  if (fit.data && (preferred.question !== question || (full && best))) preferred = { question, source: best };
  return preferred.source;
}

function jobFile(site, params, shape, fit, sources) {
  // The answer above may stay "yes" because of another source, so the file's own source is watched too.
  const own = sources.some(({ source }) => source === written) && { ...shape, source: written, limit: 1 };
  const there = own && ask("fit there", apiUrl("v1/fit", own), { version: site.version }).data;
  const full = Boolean(there) && there.verdict !== "yes";

  const formats = new Map(sources.flatMap(({ formats }) => formats).map((format) => [format.name, format]));
  const best = preferredSource(JSON.stringify([shape, params.source]), fit, full);
  const [usual] = (sources.find(({ source }) => source === best) ?? sources[0]).formats;
  const format = formats.get(params.format) ?? usual;
  const given = format.fields
    .filter((name) => params[name])
    .map((name) => [name, name === "command" ? [params[name]] : params[name]]);
  const body = { ...shape, ...Object.fromEntries(given), format: format.name, source: params.source || undefined };

  // While the job fits, the text holds still. While it does not, the notes quote figures, which must be current.
  const room = site.groups.map((group) => group.largest_free_block >= shape.gpus).join();
  const version = `${site.staleKey} ${full ? there.as_of : room}`;
  const placement = ask("placement", "v1/placement", { body, version });
  written = placement.data?.source ?? written;
  const overtaken = full && placement.data?.fits_now === true && placement.data.source === own.source;

  const choices = [...formats.values()].map(({ name, title }) => [name, title]);
  const more = format.fields.filter((name) => !IN_THE_FORM.includes(name));
  const fields = moreFields("Image, command, name and more", more, more.map(control));
  return card(
    { title: TITLE, actions: segments("format", "Format", choices, format.name) },
    h("div.body", fields),
    answer({ ...placement, outdated: placement.outdated || overtaken }, "The job file could not be written", show),
  );
}

export function jobFileCard(site, params, shape, fit) {
  const capabilities = askCapabilities(site);
  if (!capabilities.data) return card({ title: TITLE }, answer(capabilities, "The job file could not be written"));
  const inView = capabilities.data.sources.filter(({ source }) => !params.source || source === params.source);
  const sources = inView.filter(({ formats }) => formats.length);
  if (!inView.length) return null;
  const names = list(inView.map(({ source }) => source));
  if (!sources.length) return card({ title: TITLE }, notice(`gputally writes no job files for ${names}`));
  // Which format to show is not known before the first answer.
  return (fit.data || fit.drawn.view) && jobFile(site, params, shape, fit, sources);
}
