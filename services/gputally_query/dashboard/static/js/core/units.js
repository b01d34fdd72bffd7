// Sums over groups of units, and their names.

import { STATE_MEANINGS } from "../vocabulary.js";
import { byName, plural } from "./format.js";

export const STATES = Object.keys(STATE_MEANINGS);

export const KIND_NAMES = {
  whole: { title: "Whole GPUs", one: "GPU" },
  partition: { title: "Partitions", one: "partition" },
  fractional: { title: "Fractional shares", one: "share" },
  virtual: { title: "Virtual GPUs", one: "virtual GPU" },
};

export const unitCount = (count, kind) => plural(count, KIND_NAMES[kind].one);
export const modelName = (model) => (model === "unknown" ? "Unknown model" : model);
export const sizeName = (type) => type.profile ?? (type.memory_gb ? `${type.memory_gb} GB` : "");
export const typeKey = (type) => [type.kind, type.vendor, type.model, type.memory_gb, type.profile].join("|");

export function typeName(type) {
  const kind = type.kind === "whole" || (type.profile && type.kind === "partition") ? "" : `(${type.kind})`;
  return [modelName(type.model), sizeName(type), kind].filter(Boolean).join(" ");
}

/** The largest first. The order does not depend on any count, so rows hold still while figures change. */
export function byType(a, b) {
  return (b.memory_gb ?? 0) - (a.memory_gb ?? 0) || byName(a.model, b.model) || byName(typeKey(a), typeKey(b));
}

export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

/** Adds up groups of one kind. */
export function added(groups) {
  if (groups.length === 1) return groups[0];
  const total = { ...groups[0], reasons: {}, largest_free_block: 0 };
  const counts = ["total", "backfill_available", ...STATES];
  for (const name of counts) total[name] = 0;
  for (const group of groups) {
    if (group.kind !== total.kind) throw new Error("Kinds of unit are never added together");
    for (const name of counts) total[name] += group[name];
    for (const [reason, count] of Object.entries(group.reasons))
      total.reasons[reason] = (total.reasons[reason] ?? 0) + count;
    total.largest_free_block = Math.max(total.largest_free_block, group.largest_free_block);
  }
  return total;
}

/** The same units, with nothing known about them. */
export function expired(group) {
  const nothing = Object.fromEntries([...STATES, "backfill_available", "largest_free_block"].map((name) => [name, 0]));
  return { ...group, ...nothing, unknown: group.total, reasons: {} };
}

export function matches(group, filters) {
  return ["source", "model", "kind", "tier"].every((name) => !filters[name] || group[name] === filters[name]);
}
