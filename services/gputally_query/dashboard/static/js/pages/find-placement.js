// A description of the job that will schedule, to copy or save.

import { ask } from "../core/ask.js";
import { h } from "../core/dom.js";
import { capital } from "../core/format.js";
import { codeBlock } from "../parts/code.js";
import { checkbox, field, input, moreFields, segments } from "../parts/controls.js";
import { answer, card, notes } from "../parts/layout.js";

const FORMATS = [
  ["pod", "Pod", "kubernetes"],
  ["job", "Job", "kubernetes"],
  ["snakemake", "Snakemake", "kubernetes"],
  ["htcondor", "HTCondor", "htcondor"],
];
const DETAILS = ["image", "name", "namespace", "priority_class", "bin_pack"];

/** Splits at spaces outside quotes. Nothing else is special: no shell reads it. */
const commandWords = (line = "") =>
  (line.match(/(?:"[^"]*"|'[^']*'|\S)+/g) ?? []).map((word) => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2"));

/** The service names the flags of `gputally place`, which are this page's fields. */
const asFields = (text) =>
  text
    .replace("after `--`", "in “Command”")
    .replace(/(?<=^|\s)--([a-z][a-z-]*)/g, (_, flag) => `“${capital(flag.replaceAll("-", " "))}”`);

function show({ text, filename, rule, source, notes: remarks }) {
  return h(
    "div.body.stack.tight",
    rule && codeBlock(rule, { caption: "In the rule" }),
    codeBlock(text, { caption: `${filename}, for ${source}`, filename }),
    notes(remarks.map(asFields)),
  );
}

export function placementCard(site, params, shape, fit) {
  const sources = site.sources.filter(({ name }) => !params.source || name === params.source);
  const formats = FORMATS.filter(([, , type]) => sources.some((source) => source.type === type));
  if (!formats.length || !fit.data) return null;
  const bestType = sources.find(({ name }) => name === fit.data.nodes[0]?.source)?.type;
  const [format, , type] =
    formats.find(([value]) => value === params.format) ?? steadyFormat(formats, bestType, params, fit);
  const details = type === "kubernetes" ? DETAILS : ["image", "name"];
  const given = Object.fromEntries(details.filter((name) => params[name]).map((name) => [name, params[name]]));
  const body = {
    ...shape,
    ...given,
    command: format === "snakemake" ? [] : commandWords(params.command),
    format,
    source: params.source || undefined,
  };
  // While the job fits, the text holds still to be read. While it does not, the notes quote figures, which must be current.
  const version = fit.data.verdict === "yes" ? site.staleKey : fit.data.as_of;
  const placement = ask("placement", "v1/placement", { body, version });
  const fields = moreFields(
    "Image, command, name and more",
    [...DETAILS, "command"],
    field("Image", input("image")),
    field("Name", input("name")),
    format !== "snakemake" &&
      field("Command", input("command", { placeholder: "python train.py --epochs 3" }), { full: true }),
    type === "kubernetes" && [
      field("Namespace", input("namespace")),
      field("Priority class", input("priority_class")),
      checkbox("bin_pack", "Schedule it with bp-scheduler, which packs"),
    ],
  );
  const actions = segments("format", "Format", formats, format);
  return card(
    { title: "Submit it", actions },
    h("div.body", fields),
    answer(placement, "No description could be written", show),
  );
}

let picked = {};

/** The format of the scheduler where the job fitted best when it was first asked about. */
function steadyFormat(formats, bestType, params, fit) {
  const question = JSON.stringify(params);
  if (!picked.type || (picked.question !== question && !fit.outdated))
    picked = { question, type: bestType ?? picked.type ?? "kubernetes" };
  return formats.find(([, , type]) => type === picked.type) ?? formats[0];
}
