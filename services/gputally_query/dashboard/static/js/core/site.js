// What the pages may show at this moment: the last answers, with `valid_until` applied.

import { now } from "./clock.js";
import { sum } from "./format.js";
import { live } from "./live.js";
import { complete, expired } from "./units.js";

export const hasExpired = (answer) => Boolean(answer.valid_until) && now() >= Date.parse(answer.valid_until);

export const openFindings = (site, severity) => sum(site?.sources ?? [], (source) => source.finding_counts[severity] ?? 0);

/** Null until the first event. */
export function currentSite() {
  if (!live.availability) return null;
  const { sources, groups, findings } = live.availability;
  const stale = new Set(sources.filter((s) => s.status === "stale" || hasExpired(s)).map((s) => s.name));
  const staleKey = JSON.stringify([...stale]);
  return {
    sources: sources.map((source) => (stale.has(source.name) ? { ...source, status: "stale" } : source)),
    groups: groups.map((group) => (stale.has(group.source) ? expired(group) : complete(group))),
    // Other findings of a stale source quote figures that no longer hold.
    findings: findings.filter(({ source, code }) => !stale.has(source) || code === "stale_source"),
    connected: live.link === "live" && live.fed,
    waiting: (live.demand?.groups ?? []).filter((group) => !stale.has(group.source)),
    unknownQueues: [...new Set([...(live.demand?.unknown_sources ?? []), ...stale])],
    simulated: sources.some((source) => source.simulated),
    stale,
    staleKey,
    /** Changes whenever an answer about the present may have. */
    version: `${live.changes}${staleKey}`,
  };
}
