// Sums over groups of units, and their names.

import { KINDS, STATE_MEANINGS } from "../vocabulary.js";
import { byName, capital, number, plural, sum, words } from "./format.js";

export const STATES = Object.keys(STATE_MEANINGS);

const KIND_NAMES = {
  whole: { title: "Whole GPUs", one: "GPU" },
  partition: { title: "Partitions", one: "partition" },
  fractional: { title: "Fractional shares", one: "share" },
  virtual: { title: "Virtual GPUs", one: "virtual GPU" },
};

// A later release may add kinds, states and reasons. They are shown, by their own names where that can be done.
export const kindTitle = (kind) => KIND_NAMES[kind]?.title ?? `${capital(words(kind))} units`;
export const unitCount = (count, kind) => plural(count, KIND_NAMES[kind]?.one ?? `${words(kind)} unit`);

const kindRank = (kind) => (KINDS.includes(kind) ? KINDS.indexOf(kind) : KINDS.length);
export const byKind = (a, b) => kindRank(a) - kindRank(b) || byName(a, b);
export const kindsAmong = (kinds) => [...new Set(kinds)].sort(byKind);

/** A state that this page has no colour for is drawn as unknown. */
export const drawnState = (state) => (STATES.includes(state) ? state : "unknown");

/** The names in `counts` that are drawn as `state`. */
export const namesDrawnAs = (state, counts) => Object.keys(counts).filter((name) => drawnState(name) === state);

/** A group whose states add up to its total, whatever states it came with. */
export function complete(group) {
  const rest = group.total - sum(STATES, (state) => group[state]);
  return rest > 0 ? { ...group, unknown: group.unknown + rest } : group;
}

const REASONS = {
  cpu: "not enough CPU is left",
  memory: "not enough memory is left",
  disk: "not enough disk is left",
  job_slots: "no more jobs can start on the node",
  slot_policy: "the slot's policy allows no more jobs",
  qos_limit: "a QOS limit for all users is reached",
  gpu_memory: "no GPU memory is left on the card",
  gpu_cores: "no GPU cores are left on the card",
  prioritized: "kept for their owners",
  promised: "kept for a waiting job, a reservation or one user",
  gpu_fault: "a card is broken",
  start_false: "refusing new jobs",
  owner: "in use by the machine's owner",
  completing: "cleaning up after a job",
  invalid_registration: "the node has less than it should",
  partition_closed: "the partition is closed to users",
  not_offered: "no idle slot offers them",
  usage_unknown: "the list of jobs is incomplete",
  silent: "the machine has stopped reporting",
};

export const reasonText = (reason) => REASONS[reason] ?? words(reason);

/** "None is free" cannot be said while some are unknown. */
export const freeText = ({ free, unknown }) => (!free && unknown ? "?" : number(free));

/** "3 of 8 free", leaving the unknown ones out of the 8. */
export function freeOfTotal({ free, unknown, total }) {
  const known = total > unknown && `${number(free)} of ${number(total - unknown)} free`;
  return [known, unknown > 0 && `${number(unknown)}${known ? " more" : ""} unknown`].filter(Boolean).join(", ");
}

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
