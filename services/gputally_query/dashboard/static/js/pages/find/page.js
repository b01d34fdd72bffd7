// Find GPUs: whether a job can start now, where or why not, and when it usually can.

import { apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { now } from "../../core/clock.js";
import { h } from "../../core/dom.js";
import { dateTime, MINUTE, number, percent, plural, TIME_ZONE } from "../../core/format.js";
import { nodeLink } from "../../core/route.js";
import { hasExpired } from "../../core/site.js";
import { withLabels } from "../../parts/field-names.js";
import { heatGrid, heatKey } from "../../parts/heat-grid.js";
import { icon } from "../../parts/icons.js";
import { answer, card, countCell, notes, pageHead, prose, table } from "../../parts/layout.js";
import { shapeForm, shapeOf } from "./form.js";
import { jobFileCard } from "./job-file.js";

const MOST_NODES = 8;
/** How long an answer may stand undimmed after the site has changed. */
const PATIENCE_MS = 3000;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const EDGES = Array.from({ length: 25 }, (_, hour) => hour);
const oClock = (hour) => `${String(hour).padStart(2, "0")}:00`;

function verdict(tone, title, ...sentences) {
  return h(
    "div.verdict",
    { role: "status" },
    icon(tone),
    h("h2", title),
    h("p.muted", sentences.filter(Boolean).join(" ")),
  );
}

function verdictOf(fit) {
  const { placements, placements_by_eviction: evicting, unknown_nodes: unknown } = fit;
  const byEviction =
    evicting > placements &&
    `${placements ? number(evicting) : plural(evicting, "such job")} could start if backfill jobs were evicted.`;
  const doubt = unknown > 0 && `The state of ${plural(unknown, "node")} that might take it is unknown.`;
  if (fit.verdict === "yes")
    return verdict(
      "good",
      "Yes, it can start now",
      `There is room for ${plural(placements, "such job")} at once.`,
      byEviction,
      doubt,
    );
  if (fit.verdict === "no")
    return verdict(
      "error",
      evicting ? "Not without evicting backfill" : "No, not right now",
      byEviction || "No node has room for it.",
    );
  return verdict("warning", "Cannot tell right now", doubt || "Not enough is known about the nodes.", byEviction);
}

function where(fit) {
  const evicts = fit.nodes.some((node) => node.placements_by_eviction > node.placements);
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
    ["Jobs that fit", "figure"],
    evicts && ["If backfill is evicted", "figure"],
  ];
  const more = fit.total_nodes - fit.nodes.length;
  return [
    table("Where it fits", headings, fit.nodes.map(line)),
    more > 0 && h("footer", `And ${plural(more, "more node")}.`),
  ];
}

function whyNot(fit) {
  const miss = ({ reason, nodes, message, examples }) =>
    h(
      "li.miss",
      { key: reason + message },
      h("p", prose(withLabels(message))),
      h("p.muted.small.name", examples.join(", "), examples.length > 0 && nodes > examples.length && ", …"),
    );
  const list = h("ul.rows", fit.why_not.map(miss));
  if (fit.verdict === "yes") return h("details.past", h("summary", "Why the other nodes cannot take it"), list);
  return [h("h3.subhead", "Why not, starting with the nodes that come closest"), list];
}

function showFit(fit) {
  if (hasExpired(fit) && fit.verdict !== "unknown")
    return verdict("warning", "This answer is out of date", "One of its sources has stopped reporting.");
  return [
    verdictOf(fit),
    fit.job && h("p.body.muted.small.name.asked", `The job: ${fit.job}`),
    fit.nodes.length > 0 && where(fit),
    fit.why_not.length > 0 && whyNot(fit),
    fit.caveats.length > 0 && h("footer", notes(fit.caveats)),
  ];
}

function showUsual(history) {
  if (history.share === null) return h("p.body.muted", history.summary);
  const row = (shares, day) => ({
    key: day,
    label: WEEKDAYS[day],
    shares,
    summary: history.by_weekday[day] === null ? "" : percent(history.by_weekday[day]),
    describe: (hour) => [
      h("p.muted", `${WEEKDAYS[day]} ${oClock(hour)} – ${oClock(hour + 1)}`),
      h("b", shares[hour] === null ? "No data" : `Free ${percent(shares[hour])} of the time`),
    ],
  });
  const ticks = (width) =>
    EDGES.filter((hour) => hour % (width < 500 ? 6 : 3) === 0).map((hour) => [hour, oClock(hour)]);
  const grid = heatGrid({
    name: "week",
    tone: "free",
    height: 16,
    seams: true,
    edges: EDGES,
    ticks,
    rows: history.by_weekday_and_hour.map(row),
  });
  const last = history.last_available && h("span.muted.small", `Last seen free ${dateTime(history.last_available)}`);
  return [
    h("div.body.stack.tight", h("p", history.summary), grid, h("div.spread", heatKey("free", "Never", "Always"), last)),
    h("footer", notes([...history.notes, ...history.caveats])),
  ];
}

function usualCard({ gpus, model, min_gpu_memory, kind, profile, vendor, project }, source) {
  const url = apiUrl("v1/history/shape", {
    gpus,
    model,
    min_gpu_memory,
    kind,
    profile,
    vendor,
    project,
    source,
    timezone: TIME_ZONE,
  });
  const history = ask("usual", url, { version: Math.floor(now() / (5 * MINUTE)) });
  const title = "When such GPUs are usually free";
  return card({ title }, answer(history, "The history could not be loaded", showUsual));
}

export function findPage({ params }, site) {
  const shape = shapeOf(params);
  const fit = ask("fit", apiUrl("v1/fit", { ...shape, source: params.source, limit: MOST_NODES }), {
    version: site.version,
    patience: PATIENCE_MS,
  });
  const refused = fit.error?.isFinal;
  const results = h(
    "div.stack",
    card({ key: "fit" }, answer(fit, refused ? "Check the form" : "There is no answer", showFit)),
    !refused && [usualCard(shape, params.source), jobFileCard(site, params, shape, fit)],
  );
  return [
    pageHead("Find GPUs", "Enter what one job needs on one node. The answer updates by itself."),
    h("div.with-form", shapeForm(site, params), results),
  ];
}
