// Now: what is free, by model, and what stands in the way of the rest.

import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { dateTime, duration, list, number, plural, sum } from "../core/format.js";
import { link } from "../core/route.js";
import {
  added,
  byType,
  freeOfTotal,
  freeText,
  grouped,
  kindsAmong,
  kindTitle,
  matches,
  modelName,
  sizeName,
  typeKey,
  typeName,
  unitCount,
} from "../core/units.js";
import { clearFilters, distinct, siteFilters } from "../parts/controls.js";
import { findingLine } from "../parts/finding.js";
import { findLink } from "../parts/fit-answer.js";
import { card, notice, pageHead, prose, statusTag, table } from "../parts/layout.js";
import { legend, stateBar, stateCounts } from "../parts/states.js";
import { SCHEDULER_TITLES } from "../vocabulary.js";

const FILTERS = ["source", "model", "kind", "tier"];
const MOST_SHAPES = 8;
const MOST_FINDINGS = 4;

function typeRow(groups, site, params) {
  const type = added(groups);
  const sources = distinct(groups.map((group) => group.source));
  const queue = site.waiting.filter((job) => sources.includes(job.source));
  const accepting = queue.filter((job) => job.accepts?.some((accepted) => typeKey(accepted) === typeKey(type)));
  const waiting = sum(accepting, (job) => job.jobs);
  const queueKnown = queue.every((job) => job.accepts) && !sources.some((name) => site.unknownQueues.includes(name));
  const extra = (label, count, known) => {
    const text = count ? number(count) : known ? "–" : "?";
    return h("td.figure.extra", { class: count ? "" : "zero", "data-label": label }, text);
  };
  const nodes = link("nodes", { ...params, model: type.model, kind: type.kind });
  return h(
    "tr",
    { key: typeKey(type), "aria-label": typeName(type) },
    h(
      "td.free-count",
      { class: type.free ? "" : "none" },
      freeText(type),
      h("span.narrow-only", " free"),
    ),
    h(
      "th.model",
      { scope: "row" },
      h("a", { href: nodes }, h("b", modelName(type.model)), " ", h("span.nowrap", sizeName(type))),
      h("div.muted.small.name", `of ${number(type.total)} in ${list(sources, 2)}`),
    ),
    h("td.shares", stateBar(type), stateCounts(type, { without: type.free === type.total ? null : "free" })),
    extra("Most on one node", type.largest_free_block, !type.unknown),
    extra("Open to backfill", type.backfill_available, !type.unknown),
    extra("Jobs waiting", waiting, queueKnown),
  );
}

function kindCard(kind, groups, site, params) {
  const types = [...grouped(groups.toSorted(byType), typeKey).values()];
  const heading = (title, meaning) => h("th.figure.extra", { scope: "col", title: meaning }, title);
  const headings = [
    ["Free", "figure"],
    "Model",
    "States",
    heading("Most on one node", "The most free GPUs that one job could get"),
    heading("Open to backfill", "Free or reserved GPUs that a backfill job could take"),
    heading("Jobs waiting", "A job counts under each model that it accepts, so this column does not add up"),
  ];
  const title = kindTitle(kind);
  // The same in every card, and from totals, so that the columns line up and hold still.
  const digits = Math.max(
    2,
    ...[...grouped(site.groups, typeKey).values()].map((ofType) => number(added(ofType).total).length),
  );
  const rows = types.map((type) => typeRow(type, site, params));
  const free = h("p", freeOfTotal(added(groups)));
  return card({ title, actions: free }, h("div.models", { vars: { digits } }, table(title, headings, rows)));
}

function waitingCard(site, params) {
  const inView = (source) => !params.source || source === params.source;
  const filters = { model: params.model, kind: params.kind };
  const wants = ({ shape, accepts }) => (accepts?.length ? accepts : [shape]).some((type) => matches(type, filters));
  const shapes = site.waiting.filter((job) => inView(job.source) && wants(job)).sort((a, b) => b.gpus - a.gpus);
  const unknown = site.unknownQueues.filter(inView);
  const line = (job) => {
    const [reason] = Object.entries(job.reasons).sort((a, b) => b[1] - a[1])[0] ?? [];
    const longest =
      job.oldest && `, ${job.jobs > 1 ? "the oldest " : ""}for ${duration(now() - Date.parse(job.oldest))}`;
    return h(
      "li",
      { key: job.source + JSON.stringify(job.shape) },
      h("a.name", { href: findLink(job.shape, { source: job.source }), title: reason }, job.description),
      h("p.muted.small.name", `${plural(job.jobs, "job")} in ${job.source}`, longest),
    );
  };
  const others = sum(shapes.slice(MOST_SHAPES), (job) => job.jobs);
  const href = link("jobs", { state: "waiting", source: params.source, model: params.model });
  const all = h("a.small", { href }, `${plural(sum(shapes, (job) => job.jobs), "job")}, and why`);
  return card(
    { title: "Waiting jobs", actions: shapes.length > 0 && all },
    h("ul.rows", shapes.slice(0, MOST_SHAPES).map(line)),
    shapes.length + unknown.length === 0 && h("p.body.muted", "No GPU job is waiting."),
    others > 0 && h("footer", `And ${plural(others, "more job")}.`),
    unknown.length > 0 && h("footer.name", `The queue of ${list(unknown)} is not fully known.`),
  );
}

function sourceLine(source) {
  const heard = source.last_heartbeat && `${duration(now() - Date.parse(source.last_heartbeat))} ago`;
  const about = [
    SCHEDULER_TITLES[source.type] ?? source.type,
    plural(source.nodes, "node"),
    source.physical_gpus && plural(source.physical_gpus, "physical GPU"),
    source.from_dump && (source.dump_time ? `dump of ${dateTime(source.dump_time)}` : "from a dump"),
  ];
  return h(
    "li",
    { key: source.name },
    h(
      "div.spread",
      h("a.name", { href: link("now", { source: source.name }) }, source.name),
      h(
        "span.row",
        h("span.muted.small.figure", { title: "Its last report" }, heard || "no report yet"),
        statusTag(source.status),
      ),
    ),
    h("p.muted.small", about.filter(Boolean).join(" · ")),
  );
}

function findingsCard(site, params) {
  const findings = site.findings.filter((f) => f.severity !== "info" && (!params.source || f.source === params.source));
  const all = h("a.small", { href: link("findings", { source: params.source }) }, "All findings");
  return (
    findings.length > 0 &&
    card({ title: "Needs attention", actions: all }, h("ul.rows", findings.slice(0, MOST_FINDINGS).map(findingLine)))
  );
}

function summary(groups, site) {
  const [kind] = kindsAmong(groups.map((group) => group.kind));
  if (!kind) return null;
  const { total, free, unknown } = added(groups.filter((group) => group.kind === kind));
  if (unknown === total) return `Nothing is known about ${unitCount(total, kind)} right now.`;
  const when = site.connected ? "right now" : "at the last update";
  const taken = `ordinary job could take ${free ? number(free) : "none"} of`;
  if (!unknown) return `An ${taken} ${unitCount(total, kind)} ${when}.`;
  const doubt = `The state of ${number(unknown)} of ${unitCount(total, kind)} is unknown.`;
  return `${doubt} An ${taken} the other ${number(total - unknown)} ${when}.`;
}

function nothingToShow(site) {
  if (site.groups.length) return notice("No GPU matches these filters", null, clearFilters(FILTERS));
  if (site.sources.length) {
    const advice =
      "No source reports a node with GPUs. If one should, its findings or `gputally doctor` will say what is missing.";
    return notice("No GPUs found", prose(advice), h("a.button", { href: link("findings") }, "See the findings"));
  }
  const advice =
    "A source appears here within seconds of its first report. Name one with `gputally run --kubeconfig FILE`, `--slurm local` or `--collector HOST`, or look around with `gputally run --demo`.";
  return notice("No source has reported yet", prose(advice));
}

export function nowPage({ params }, site) {
  const groups = site.groups.filter((group) => matches(group, params));
  const byKind = grouped(groups, (group) => group.kind);
  const kinds = kindsAmong(byKind.keys()).map((kind) => kindCard(kind, byKind.get(kind), site, params));
  if (!site.sources.length) return [pageHead("Now"), card({}, nothingToShow(site))];
  return [
    pageHead("Now", summary(groups, site), h("div.filters", siteFilters(site, FILTERS))),
    h(
      "div.with-aside",
      h("div.stack", kinds.length ? kinds : card({}, nothingToShow(site))),
      h(
        "aside.stack",
        card({ title: "Sources" }, h("ul.rows", site.sources.map(sourceLine))),
        waitingCard(site, params),
        findingsCard(site, params),
      ),
    ),
    legend(),
  ];
}
