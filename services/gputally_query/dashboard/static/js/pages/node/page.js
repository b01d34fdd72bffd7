// One node: its units, who holds them, why the rest cannot be had, and how each count follows from the raw facts.

import { apiPath } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { now } from "../../core/clock.js";
import { h } from "../../core/dom.js";
import {
  bytes,
  capital,
  cores,
  dateTime,
  duration,
  list,
  number,
  percent,
  plural,
  sum,
  words,
} from "../../core/format.js";
import { link } from "../../core/route.js";
import { hasExpired } from "../../core/site.js";
import {
  added,
  complete,
  expired,
  freeText,
  grouped,
  reasonText,
  STATES,
  typeKey,
  typeName,
} from "../../core/units.js";
import { findingItem, worstFirst } from "../../parts/finding.js";
import { card, facts, failure, loading, notice, pageHead, prose, table } from "../../parts/layout.js";
import { legend, stateBar, stateCounts, stateName, swatch } from "../../parts/states.js";
import { nodeTimeline } from "./timeline.js";

const MOST_TAKERS = 3;

/** The jobs that took the most of what stranded GPUs lack. */
function takers({ holders, other_jobs: others = [] }, reason) {
  const [amount, text] = { cpu: ["cpu_milli", cores], memory: ["memory_bytes", bytes] }[reason] ?? [];
  const jobs = amount ? [...holders, ...others].filter((job) => job[amount] > 0) : [];
  const largest = jobs.sort((a, b) => b[amount] - a[amount]).slice(0, MOST_TAKERS);
  const names = largest.map((job) => `${job.workload || job.id} (${text(job[amount])})`);
  return names.length > 0 && h("p.name.takers", `Taken by ${names.join(", ")}`);
}

function unitsCard(node, stale) {
  const groups = node.groups.map(stale ? expired : complete);
  const line = (ofType) => {
    const type = added(ofType);
    const tiers = ofType.map((group) => group.tier).join(" and ");
    const backfill = type.backfill_available > 0 && ` · ${number(type.backfill_available)} open to backfill jobs`;
    return h(
      "li.node-units",
      { key: typeKey(type) },
      h(
        "div.free-count",
        { class: type.free ? "" : "none" },
        freeText(type),
        h("span", " free"),
      ),
      h(
        "div.stack.tight",
        h("p", h("b", `${number(type.total)} × ${typeName(type)}`), h("span.muted", ` · ${tiers}`, backfill)),
        stateBar(type),
        stateCounts(type),
      ),
    );
  };
  const why = (units) => {
    const [{ state, reason }] = units;
    const devices = list([...new Set(units.map(({ device }) => device))], 8);
    return h(
      "li.row",
      swatch(state),
      h("span", h("b", `${number(sum(units, (each) => each.count))} ${words(state)}: `), reasonText(reason)),
      h("span.muted.small.name", devices),
      state === "stranded" && takers(node.facts, reason),
    );
  };
  const reasons = stale
    ? []
    : [
        ...grouped(
          node.units.filter((units) => units.reason),
          (units) => units.state + units.reason,
        ).values(),
      ];
  if (!groups.length)
    return card({}, notice("No GPUs are counted on this node", node.excluded && `It is excluded: ${node.excluded}`));
  return card({ key: "units" }, h("ul.rows", [...grouped(groups, typeKey).values()].map(line), reasons.map(why)));
}

function holderLine(holder, devices, measured) {
  const held = grouped(Object.entries(holder.units), ([id]) => (devices.has(id) ? typeName(devices.get(id)) : id));
  const units = [...held].map(([name, counts]) => h("div", `${sum(counts, ([, count]) => count)} × ${name}`));
  // A resource's name, unlike a GPU's id, says nothing about which ones are held.
  const ids = Object.keys(holder.units).filter((id) => !devices.get(id)?.resource);
  const phase = [holder.phase, holder.evicting && "being evicted", holder.slot?.split("@")[0]]
    .filter(Boolean)
    .join(" · ");
  return h(
    "tr",
    { key: holder.id },
    h("th.name", { scope: "row" }, holder.workload || holder.id, h("div.muted.small", phase)),
    h("td.name", holder.user ?? "–", h("div.muted.small", holder.project)),
    h(
      "td.nowrap",
      units,
      ids.length > 0 && h("div.muted.small.gpu-ids", ids.join(", ")),
      h("div.muted.small", `${cores(holder.cpu_milli)}, ${bytes(holder.memory_bytes)}`),
    ),
    h(
      "td",
      stateName(holder.backfill ? "backfill" : "allocated"),
      holder.idle_since && h("div.small.nowrap", h("b", `Idle for ${duration(now() - Date.parse(holder.idle_since))}`)),
    ),
    measured &&
      h("td.figure", { "data-label": "use" }, holder.utilisation === null ? "–" : percent(holder.utilisation)),
    h(
      "td.figure",
      { "data-label": "for", title: holder.since && dateTime(holder.since) },
      holder.since ? duration(now() - Date.parse(holder.since)) : "–",
    ),
  );
}

function holdersCard(node, stale) {
  const holders = node.facts.holders.filter((holder) => Object.keys(holder.units).length);
  const devices = new Map(node.facts.devices.map((device) => [device.id, device]));
  const measured = holders.some((holder) => holder.utilisation !== null);
  const headings = [
    "Job",
    "User and project",
    "Holds",
    "State",
    measured && ["Use", "figure"],
    ["For", "figure"],
  ];
  const known = node.facts.devices.every((device) => device.usage_known) && !node.facts.unreadable;
  const nobody = h("p.body.muted", known ? "No job holds a GPU here." : "It is not known which jobs hold its GPUs.");
  const lines = holders.map((holder) => holderLine(holder, devices, measured));
  const promised = node.facts.promises.map((promise) => promise.workload).join(", ");
  return card(
    { title: "Holders", note: stale && "As last reported; they may have changed since." },
    holders.length ? h("div.holders", table("Holders", headings, lines)) : nobody,
    promised && h("footer.name", `Room is kept for ${promised}.`),
  );
}

function traceCard(node) {
  const step = ({ topic, text, evidence }) =>
    h(
      "li.trace-step",
      STATES.includes(topic) ? stateName(topic) : h("span.muted", capital(topic)),
      h(
        "div",
        h("p", prose(text)),
        evidence.length > 0 &&
          h(
            "ul.raw",
            evidence.map((line) => h("li", line)),
          ),
      ),
    );
  return card(
    { title: "Where these counts come from", note: "What the scheduler reports, step by step" },
    h("ol.rows", node.trace.map(step)),
  );
}

function factsCard(node, stale) {
  const { allocatable, instance_type, slots, taints, labels, blocked, devices } = node.facts;
  const room = (slot) =>
    slot.blocked
      ? `none (${reasonText(slot.blocked)})`
      : [slot.cpu_milli !== null && cores(slot.cpu_milli), slot.memory_bytes !== null && bytes(slot.memory_bytes)]
          .filter(Boolean)
          .join(", ") || "not limited";
  const spare = (slot) => h("div", room(slot), slots.length > 1 && h("span.muted", ` in ${slot.name.split("@")[0]}`));
  const pairs = [
    ["Physical GPUs", node.physical_gpus],
    ["Machine type", instance_type],
    ["Size", allocatable && `${cores(allocatable.cpu_milli)}, ${bytes(allocatable.memory_bytes)}`],
    ["Left for jobs", !stale && slots.length > 0 && slots.map(spare)],
    ["Blocked", blocked && reasonText(blocked)],
    ["Owners", [...new Set(devices.flatMap((device) => device.owners))].join(", ")],
    ["Owner class", node.owner_class],
    [
      "Taints",
      taints.length > 0 &&
        taints.map(({ key, value, sort }) =>
          h(
            "div",
            { class: sort === "ordinary" ? "muted" : "", title: capital(sort) },
            value ? `${key}=${value}` : key,
          ),
        ),
    ],
    ["Last change", dateTime(node.as_of)],
  ];
  const raw = Object.entries(labels).map(([name, value]) => h("li", `${name}=${value}`));
  return card(
    { title: "Details" },
    h(
      "div.body.stack.tight",
      facts(pairs),
      raw.length > 0 && h("details", h("summary", plural(raw.length, "label")), h("ul.raw", raw)),
    ),
  );
}

export function nodePage({ args: [source, name], params }, site) {
  const { data: node, error } = ask("node", apiPath("nodes", source, name), { version: site.version });
  const head = pageHead(name, [
    h("a", { href: link("nodes") }, "Nodes"),
    " / ",
    h("a.name", { href: link("nodes", { source }) }, source),
  ]);
  const timeline = nodeTimeline(source, name, params, node?.digest);
  if (error?.status === 404) {
    const search = h("a.button", { href: link("nodes", { search: name, view: "table" }) }, "Search for it");
    return [head, card({}, notice("This node is not listed now", error.message, search)), timeline];
  }
  if (error) return [head, card({}, failure("The node could not be loaded", error))];
  if (!node) return [head, loading()];
  const stale = site.stale.has(source) || node.status === "stale" || hasExpired(node);
  // A trace made before the source expired would still speak of free units.
  const traced = !stale || node.status === "stale";
  const findings =
    node.findings.length > 0 &&
    card(
      { title: "Findings" },
      h(
        "ul.rows",
        node.findings.toSorted(worstFirst).map((finding) => findingItem(finding, stale)),
      ),
    );
  const main = h(
    "div.stack",
    unitsCard(node, stale),
    findings,
    holdersCard(node, stale),
    timeline,
    traced && traceCard(node),
  );
  return [head, h("div.with-aside", main, h("aside.stack", factsCard(node, stale), legend()))];
}
