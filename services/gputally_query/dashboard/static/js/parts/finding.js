// One finding: what is wrong, where, since when, the evidence and the remedy.

import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { capital, dateTime, duration, words } from "../core/format.js";
import { link, nodeLink } from "../core/route.js";
import { SEVERITIES } from "../vocabulary.js";
import { icon } from "./icons.js";
import { facts, prose } from "./layout.js";

const keyOf = (finding) => JSON.stringify([finding.source, finding.node, finding.code, finding.about]);

export const worstFirst = (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity);

function evidenceText(value) {
  if (Array.isArray(value)) return value.map(evidenceText).join(", ");
  if (value === null) return "";
  if (typeof value !== "object") return String(value);
  return Object.entries(value)
    .map(([name, inner]) => `${name}: ${evidenceText(inner)}`)
    .join("; ");
}

export function findingItem(finding, stale) {
  const { severity, source, node, since, remedy } = finding;
  const evidence = Object.entries(finding.evidence).map(([name, value]) => [words(name), evidenceText(value)]);
  const heading = h(
    "div.row",
    h("span.tag", { class: severity }, capital(severity)),
    h("h3", capital(words(finding.code))),
    stale && finding.code !== "stale_source" && h("span.tag", "As last reported"),
    h("span.muted.small.name", source, node && [" / ", h("a", { href: nodeLink(source, node) }, node)]),
    since &&
      h(
        "time.muted.small",
        { datetime: since, title: dateTime(since) },
        `· for ${duration(now() - Date.parse(since))}`,
      ),
  );
  return h(
    "li.finding",
    { key: keyOf(finding) },
    icon(severity),
    h(
      "div.stack.tight",
      heading,
      h("p", prose(finding.message)),
      remedy && h("p.muted", h("b", "What to do: "), prose(remedy)),
    ),
    evidence.some(([, text]) => text) &&
      h("div.evidence", { role: "group", "aria-label": "Evidence" }, facts(evidence)),
  );
}

export function findingLine(finding) {
  const { severity, source, node, code } = finding;
  return h(
    "li.finding-line",
    { key: keyOf(finding) },
    icon(severity),
    h(
      "div",
      h("a", { href: link("findings", { source, code }) }, h("span.unseen", `${severity}: `), capital(words(code))),
      h("span.muted.small.name", ` ${node ?? source}`),
      h("p.muted.small", prose(finding.message)),
    ),
  );
}
