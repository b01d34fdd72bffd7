// Whether a job can start, where, why not, and what would. It shows the answers of /v1/fit and /v1/jobs/….

import { h } from "../core/dom.js";
import { number, plural } from "../core/format.js";
import { link, nodeLink } from "../core/route.js";
import { hasExpired } from "../core/site.js";
import { withLabels } from "./field-names.js";
import { icon } from "./icons.js";
import { countCell, notes, prose, table } from "./layout.js";

export const MOST_NODES = 8;
const MOST_REASONS = 4;

export function findLink(shape, more) {
  const given = { ...shape, kind: shape.kind === "whole" ? "" : shape.kind, priority: shape.priority || "" };
  return link("find", { ...given, toleration: shape.toleration.join(", "), ...more });
}

function verdict(tone, title, ...sentences) {
  const text = sentences.filter(Boolean).join(" ");
  return h("div.verdict", { role: "status" }, icon(tone), h("h2", title), text && h("p.muted", text));
}

function verdictOf(fit, { whole, submitted }) {
  const { placements, placements_by_eviction: evicting, unknown_nodes: unknown } = fit;
  const byEviction =
    evicting > placements &&
    (whole
      ? fit.verdict !== "yes" && "Backfill jobs hold GPUs that it could use."
      : `${placements ? number(evicting) : plural(evicting, "such job")} could start if backfill jobs were evicted.`);
  const doubt = unknown > 0 && `The state of ${plural(unknown, "node")} that might take it is unknown.`;
  if (fit.verdict === "yes") {
    if (submitted) return verdict("good", "Nothing that was checked stops it", "It may start at any moment.");
    if (whole) return verdict("good", "Yes, all of it can start now");
    const room = `There is room for ${plural(placements, "such job")} at once.`;
    return verdict("good", "Yes, it can start now", room, byEviction, doubt);
  }
  if (fit.verdict !== "no") return verdict("warning", "Cannot tell right now", doubt, byEviction);
  if (submitted) return verdict("error", "It cannot start now", byEviction);
  return verdict("error", byEviction && !whole ? "Not without evicting backfill" : "No, not right now", byEviction);
}

function where(fit, whole) {
  const nodes = fit.nodes.filter((node) => node.placements || !whole);
  const evicts = !whole && fit.nodes.some((node) => node.placements_by_eviction > node.placements);
  const line = (node) =>
    h(
      "tr",
      { key: JSON.stringify([node.source, node.node]) },
      h("th.name", { scope: "row" }, h("a", { href: nodeLink(node.source, node.node) }, node.node)),
      h("td.name.muted.wide-only", node.source),
      h("td", node.models.join(", ")),
      countCell(node.idle, "wide-only"),
      countCell(node.placements, "strong"),
      evicts && countCell(node.placements_by_eviction),
    );
  const headings = [
    "Node, best first",
    ["Source", "wide-only"],
    "Model",
    ["Idle GPUs", "figure wide-only"],
    [whole ? "Copies" : "Jobs that fit", "figure"],
    evicts && ["If backfill is evicted", "figure"],
  ];
  const more = nodes.length === fit.nodes.length ? fit.total_nodes - nodes.length : 0;
  return [
    table("Where it fits", headings, nodes.map(line)),
    more > 0 && h("footer", `And ${plural(more, "more node")}.`),
  ];
}

function whyNot(fit, words) {
  const miss = ({ reason, nodes, message, examples }) =>
    h(
      "li.miss",
      { key: reason + message },
      h("p.name", prose(words(message))),
      examples.length > 0 && h("p.muted.small.name", examples.join(", "), nodes > examples.length && ", …"),
    );
  const folded = (title, reasons) => h("details.past", h("summary", title), h("ul.rows", reasons.map(miss)));
  if (fit.verdict === "yes") return folded("Why the other nodes cannot take it", fit.why_not);
  const rest = fit.why_not.slice(MOST_REASONS);
  return [
    h("h3.subhead", fit.verdict === "no" ? "Why not" : "What stands in the way, or is not known"),
    h("ul.rows", fit.why_not.slice(0, MOST_REASONS).map(miss)),
    rest.length > 0 && folded(plural(rest.length, "more reason"), rest),
  ];
}

function suggestions(fit, namespace) {
  const line = ({ message, source, shape, copies }) =>
    h(
      "li.spread",
      { key: message },
      h("p.name", prose(message)),
      shape &&
        h("a.button.little", { href: findLink(shape, { source, namespace, copies: copies > 1 && copies }) }, "Show"),
    );
  return h("div.past", h("h3.subhead", "What would start now"), h("ul.rows.suggestions", fit.suggestions.map(line)));
}

function queue({ ahead, wait }) {
  const sentences = [
    ahead > 0 && `${plural(ahead, "other job")} already ${ahead === 1 ? "waits" : "wait"} for these GPUs.`,
    wait?.message?.replace(/[^.]$/, "$&."),
  ].filter(Boolean);
  return sentences.length > 0 && h("div.past.queue", sentences.map((sentence) => h("p", sentence)));
}

/**
 * `whole`: the question was about one job of several parts. `submitted`: the scheduler has the job already.
 * `form`: the job was described in a form, whose labels the messages can use.
 */
export function showFit(fit, { whole = false, submitted = false, form = false, namespace } = {}) {
  if (hasExpired(fit) && fit.verdict !== "unknown")
    return verdict("warning", "This answer is out of date", "One of its sources has stopped reporting.");
  return [
    verdictOf(fit, { whole: whole || submitted, submitted }),
    fit.job && h("p.body.muted.small.name.asked", `The job: ${fit.job}`),
    fit.nodes.length > 0 && (fit.verdict === "yes" || !(whole || submitted)) && where(fit, whole || submitted),
    fit.why_not.length > 0 && whyNot(fit, form ? withLabels : String),
    fit.suggestions?.length > 0 && suggestions(fit, namespace),
    queue(fit),
    fit.caveats.length > 0 && h("footer", notes(fit.caveats)),
  ];
}
