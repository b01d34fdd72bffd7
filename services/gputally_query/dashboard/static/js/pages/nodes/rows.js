// The rows behind the map and the table: one for each type of unit on each node, so that kinds stay apart.

import { byName, sum, words } from "../../core/format.js";
import { inventory, nodeKey } from "../../core/inventory.js";
import { added, complete, expired, grouped, matches, reasonText, STATES, typeKey, typeName } from "../../core/units.js";
import { worstFirst } from "../../parts/finding.js";

/** Findings that can be chosen like a state. */
export const TROUBLES = { held_but_idle: "Has an idle job", gpu_fault: "Has a broken GPU" };

// A node's rows are made again only when it changes, and views are kept by row, so a change costs one node's work.
const made = new WeakMap();

/** "80 GB", "80GB" and "80G" are one size, and `not_ready` is "not ready". */
const searchable = (text) =>
  words(text)
    .toLowerCase()
    .replace(/\b(\d+) ?g(i?b)?(?![\w.-])/g, "$1gb");

function searchText(node, type, shown) {
  const states = STATES.filter((state) => type?.[state] > 0);
  const spellings = type?.memory_gb ? [`${type.model}-${type.memory_gb}GB`] : [];
  const reasons = (node.reasons ?? []).flatMap((reason) => [reason, reasonText(reason)]);
  const people = [...(node.users ?? []), ...(node.projects ?? [])];
  const codes = node.findings.map((finding) => finding.code);
  const vendor = type && type.vendor !== "unknown" ? [type.vendor] : [];
  const all = [node.node, node.source, ...shown, ...vendor, ...spellings, ...states, ...reasons, ...people, ...codes];
  return searchable(all.join(" | "));
}

function row(node, groups, stale) {
  const type = groups.length ? added(groups) : null;
  const reasons = stale ? ["stale_source"] : Object.keys(type?.reasons ?? {});
  const idle = sum(
    node.findings.filter(({ code, evidence }) => !stale && code === "held_but_idle" && evidence.kind === type?.kind),
    ({ evidence }) => evidence.gpus,
  );
  const remarks = [
    node.excluded && `excluded: ${node.excluded}`,
    ...reasons.map(reasonText),
    idle > 0 && `${idle} not in use`,
  ].filter(Boolean);
  const name = type ? typeName(type) : "";
  const tier = [...new Set(groups.map((group) => group.tier))].join(", ");
  // A node may have eight idle jobs, and one note says enough.
  const findings = [...new Map(node.findings.map((finding) => [finding.code, finding])).values()].sort(worstFirst);
  const section = type && `${typeKey(type)}|${node.source}`;
  return {
    key: `${section}|${nodeKey(node)}`,
    section,
    node,
    type,
    name,
    tier,
    remarks,
    findings,
    text: searchText(stale ? { ...node, reasons } : node, type, [name, tier, ...remarks]),
  };
}

function rowsOf(node, stale, tier) {
  const kept = made.get(node);
  if (kept?.stale === stale && kept.tier === tier) return kept.rows;
  const groups = node.groups
    .filter((group) => !tier || group.tier === tier)
    .map((group) => (stale ? expired(group) : complete(group)));
  const types = node.groups.length || tier ? [...grouped(groups, typeKey).values()] : [[]];
  const rows = types.map((ofType) => row(node, ofType, stale));
  made.set(node, { stale, tier, rows });
  return rows;
}

let order = { nodes: null, keys: [] };

function keysInOrder(nodes) {
  if (order.nodes !== nodes || order.keys.length !== nodes.size || !order.keys.every((key) => nodes.has(key))) {
    const sorted = [...nodes].sort(([, a], [, b]) => byName(a.node, b.node) || byName(a.source, b.source));
    order = { nodes, keys: sorted.map(([key]) => key) };
  }
  return order.keys;
}

/** The rows that pass the URL's filters, by node name. */
export function matchingRows(site, { source, model, kind, tier, state, search = "" }) {
  const terms = searchable(search).split(/\s+/).filter(Boolean);
  const fresh = new Set(site.sources.filter(({ status }) => status !== "stale").map(({ name }) => name));
  const passes = ({ node, type, text }) =>
    matches(type ?? { source: node.source }, { source, model, kind }) &&
    (!state || type?.[state] > 0 || node.findings.some(({ code }) => code === state)) &&
    terms.every((term) => text.includes(term));
  const nodes = keysInOrder(inventory.nodes).map((key) => inventory.nodes.get(key));
  return nodes.flatMap((node) => rowsOf(node, !fresh.has(node.source), tier)).filter(passes);
}
