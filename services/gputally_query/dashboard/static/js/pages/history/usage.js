// Hours by tier, model, user or project.

import { h } from "../../core/dom.js";
import { capital, hours as rounded, percent, plural, sum } from "../../core/format.js";
import { drawnState, grouped, STATES, typeName } from "../../core/units.js";
import { answer, card, csvLink, table } from "../../parts/layout.js";
import { stateBar, stateName } from "../../parts/states.js";

const MOST_HOLDERS = 10;
const hoursText = (hours) => `${rounded(hours)} h`;
const hoursBar = (hours) => stateBar(hours, { thin: true, format: hoursText, least: 0.002 });

/** One line for each name, with its hours in each state, the largest first. */
function linesOf(rows, nameOf) {
  const line = ([name, own]) => {
    const hours = Object.fromEntries(
      STATES.map((state) => [
        state,
        sum(
          own.filter((row) => drawnState(row.state) === state),
          (row) => row.gpu_hours,
        ),
      ]),
    );
    return { name, hours, total: sum(own, (row) => row.gpu_hours) };
  };
  return [...grouped(rows, nameOf)].map(line).sort((a, b) => b.total - a.total);
}

function usageCard(by, usage, query, show) {
  const actions = usage.data && csvLink("v1/usage", { ...query, by: usage.data.by.join(",") }, `use by ${by}`);
  return card({ title: `Use by ${by}`, note: "In GPU-hours", actions }, answer(usage, "The hours could not be loaded", show));
}

export function stateUsageCard(by, usage, query) {
  const line = ({ name, hours, total }) => {
    const known = total - hours.unknown;
    return h(
      "tr",
      { key: name },
      h("th.usage-name", { scope: "row" }, name),
      h("td.share-cell", hoursBar(hours)),
      h("td.figure", known > 1e-9 ? percent((hours.allocated + hours.backfill) / known) : "?"),
      h("td.figure", rounded(total)),
    );
  };
  const inUse = h("th.figure", { scope: "col", title: "Allocated or backfill. Time with no data is left out." }, "In use");
  const nameOf = by === "tier" ? (row) => capital(row.tier) : typeName;
  return usageCard(by, usage, query, ({ rows }) =>
    table(
      `Use by ${by}`,
      [capital(by), "States", inUse, ["Hours", "figure"]],
      linesOf(rows, nameOf).map(line),
    ),
  );
}

export function holderUsageCard(by, usage, query) {
  return usageCard(by, usage, query, ({ rows, next }) => {
    const lines = linesOf(rows, (row) => row[by] ?? "");
    if (!lines.length) return h("p.body.muted", "Nobody used a GPU in this period.");
    const line = ({ name, hours, total }) =>
      h(
        "tr",
        { key: name },
        h("th.name", { scope: "row", class: name ? "" : "muted" }, name || `Unknown ${by}`),
        h("td.share-cell.wide-only", h("div.scaled", { vars: { part: total / lines[0].total } }, hoursBar(hours))),
        ["allocated", "backfill"].map((state) =>
          h("td.figure", { class: hours[state] ? "" : "zero" }, hours[state] ? rounded(hours[state]) : "–"),
        ),
      );
    const headings = [
      capital(by),
      ["Hours held", "wide-only"],
      ...["allocated", "backfill"].map((state) => h("th.figure", { scope: "col" }, stateName(state))),
    ];
    const rest = lines.slice(MOST_HOLDERS);
    const more =
      rest.length > 0 &&
      `${plural(rest.length, `other ${by}`)} held ${hoursText(sum(rest, (each) => each.total))}. The CSV has them all.`;
    const foot = next ? "There are too many to rank here. The CSV has them all." : more;
    return [table(`Use by ${by}`, headings, lines.slice(0, MOST_HOLDERS).map(line)), foot && h("footer", foot)];
  });
}
