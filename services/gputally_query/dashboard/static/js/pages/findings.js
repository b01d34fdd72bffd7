// Findings: the worst first, each with its evidence and remedy.

import { apiUrl } from "../core/api.js";
import { ask } from "../core/ask.js";
import { h } from "../core/dom.js";
import { capital, list, plural, words } from "../core/format.js";
import { live } from "../core/live.js";
import { openFindings } from "../core/site.js";
import { chosen, clearFilters, distinct, filter, pager, segments, siteFilters } from "../parts/controls.js";
import { findingItem } from "../parts/finding.js";
import { answer, card, notice, pageHead } from "../parts/layout.js";

const FILTERS = ["severity", "source", "code", "after"];
const SEVERITIES = [
  ["", "All"],
  ["error", "Errors"],
  ["warning", "Warnings"],
  ["info", "Notes"],
];
const PAGE = 100;
/** Every code met so far, so that choosing one does not empty the list of the others. */
const codes = new Set();

function summary(site) {
  const count = (severity) => openFindings(site, severity);
  const open = [
    ["error", "error"],
    ["warning", "warning"],
    ["info", "note"],
  ].filter(([severity]) => count(severity));
  return open.length
    ? `${list(open.map(([severity, name]) => plural(count(severity), name)))}, the worst first.`
    : "What is wrong, and what to do about it.";
}

function show({ findings, total, next }, params, site) {
  if (!findings.length && FILTERS.some((name) => params[name]))
    return notice("No finding matches", "The problem may have gone away.", clearFilters(FILTERS));
  if (!findings.length)
    return notice(
      site.sources.length ? "Nothing is wrong" : "No source has reported yet",
      "A finding appears when a source stops reporting, gives figures that disagree, or has GPUs that nobody can use.",
    );
  return [
    h(
      "ul.rows.all-findings",
      findings.map((finding) => findingItem(finding, site.stale.has(finding.source))),
    ),
    pager(findings.length, total, next),
  ];
}

export function findingsPage({ params }, site) {
  const { source, code, after } = params;
  const severity = chosen("severity", SEVERITIES);
  const findings = ask("findings", apiUrl("v1/findings", { source, severity, code, after, limit: PAGE }), {
    version: live.findingChanges + site.staleKey,
  });
  for (const finding of [...site.findings, ...(findings.data?.findings ?? [])]) codes.add(finding.code);
  const filters = h(
    "div.filters",
    siteFilters(site, ["source"]),
    filter(
      "code",
      "All findings",
      distinct(codes).map((each) => [each, capital(words(each))]),
    ),
    segments("severity", "Severity", SEVERITIES, severity),
  );
  return [
    pageHead("Findings", summary(site), filters),
    card(
      {},
      answer(findings, "The findings could not be loaded", (page) => show(page, params, site)),
    ),
  ];
}
