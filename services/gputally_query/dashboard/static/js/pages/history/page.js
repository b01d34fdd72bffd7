// History: how one kind of unit was used over a period.

import { apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { h } from "../../core/dom.js";
import { capital, decimal, duration, percent, sum, TIME_ZONE } from "../../core/format.js";
import { setParams } from "../../core/route.js";
import { kindsAmong, kindTitle, namesDrawnAs } from "../../core/units.js";
import { stepEdges } from "../../parts/axes.js";
import { clearFilters, distinct, select, siteFilters } from "../../parts/controls.js";
import { answer, card, csvLink, figures, notes, notice, pageHead } from "../../parts/layout.js";
import { legend, stateKey } from "../../parts/states.js";
import { layerKey, STACKING, timeChart } from "../../parts/time-chart.js";
import { TIERS } from "../../vocabulary.js";
import { costCards } from "./cost.js";
import { heatmapCard } from "./heatmap.js";
import { holderUsageCard, stateUsageCard } from "./usage.js";
import { utilisationCards } from "./utilisation.js";
import { LAST_MONTH, minuteVersion, periodFields, periodOf, rangeButtons, zoom } from "../../parts/period.js";

const RANGES = [
  ["24h", "24 h"],
  ["7d", "7 days"],
  ["30d", "30 days"],
  [LAST_MONTH, "Last month"],
  ["90d", "90 days"],
  ["365d", "Year"],
];
const FILTERS = ["source", "model", "tier"];

function totalsCard(usage, kind) {
  const show = ({ totals, recorded }) => {
    const { hours = {}, known_hours: known = 0 } = totals.find((each) => each.kind === kind) ?? {};
    const part = (recorded?.percent ?? NaN) / 100;
    const of = (...states) => sum(states, (state) => hours[state] ?? 0);
    const share = (title, ...states) => [
      title,
      known ? percent(of(...states) / known) : "?",
      `${decimal(of(...states))} GPU-hours`,
    ];
    const shares = figures(
      share("In use, with backfill", "allocated", "backfill"),
      share("Free", "free"),
      share("Reserved or stranded", "reserved", "stranded"),
      share("Unavailable", "unavailable"),
      ["Period recorded", part >= 0 ? percent(part) : "?", `${decimal(of("unknown"))} GPU-hours unknown`],
    );
    const gaps = part < 0.99 && h("b", `Only ${percent(part)} of this period was recorded. `);
    return [shares, h("footer", gaps, `Shares are of ${decimal(known)} GPU-hours, and leave out time with no data.`)];
  };
  return card({ key: "totals" }, answer(usage, "The totals could not be loaded", show));
}

function charts(history, series, query) {
  const edges = stepEdges(history);
  const chart = (name, label, height, layers) =>
    timeChart({ name, label, edges, layers, height, data: series, onzoom: zoom });
  const keyed = (name, label, layers) =>
    h(
      "div.stack.tight",
      h(
        "div.spread",
        h("h3", label),
        h(
          "ul.counts",
          layers.map((layer) => h("li", layerKey(layer))),
        ),
      ),
      chart(name, label, 120, layers),
    );
  const valuesOf = (state) => {
    const curves = namesDrawnAs(state, series.states).map((name) => series.states[name]);
    return history.times.map((_, step) =>
      curves.some((curve) => curve[step] !== null) ? sum(curves, (curve) => curve[step] ?? 0) : null,
    );
  };
  const states = STACKING.map((state) => ({ state, label: capital(state), values: valuesOf(state) }));
  // During an outage the queue was not seen either, so "nobody waited" is not a fact.
  const seen = (step) => states.some(({ state, values }) => state !== "unknown" && values[step] > 0);
  const wanted = series.waiting.map((value, step) => (value || seen(step) ? value : null));
  const backfill = (tier) => {
    const { offered, used } = series.backfill[tier] ?? { offered: [], used: [] };
    const layers = [
      { state: "backfill", label: "Used", values: used },
      { state: "backfill", faint: true, label: "Available", values: offered },
    ];
    return [...offered, ...used].some(Boolean) && keyed(`backfill-${tier}`, `Backfill, ${tier} tier`, layers);
  };
  const waiting = wanted.some(Boolean) && keyed("waiting", "Waiting jobs", [{ label: "GPUs wanted", values: wanted }]);
  const partial = waiting && history.waiting_partial?.some((is, step) => is && wanted[step] !== null);
  const smaller = [...TIERS.map(backfill), waiting].filter(Boolean);
  const note = [`Each step is the average over ${duration(history.step_seconds * 1000)}.`, h("span.wide-only", " Drag to zoom.")];
  return card(
    { title: "States over time", note, actions: csvLink("v1/history", query, "states over time") },
    h("div.body.stack.tight", chart("states", "States over time", 280, states), stateKey()),
    smaller.length > 0 && h("div.small-charts", smaller),
    partial && h("footer", "For part of this period a queue was not recorded, so more jobs may have waited."),
  );
}

function nothingRecorded(history, everything, params) {
  const filtered = FILTERS.some((name) => params[name]);
  const elsewhere = everything?.rows.length > 0 && Date.parse(everything.end) > Date.parse(everything.start);
  const onclick = () => setParams({ range: "", start: everything.start, end: everything.end });
  const action = filtered
    ? clearFilters(FILTERS)
    : elsewhere && h("button.button", { type: "button", onclick }, "Show all history");
  const advice =
    history.notes.join(" ") ||
    (elsewhere ? "" : "History begins with a source's first report, and shows here within a minute.");
  return card({}, notice("Nothing was recorded in this period", advice, action));
}

export function historyPage({ params }, site) {
  const period = periodOf(params, RANGES, "7d");
  const filters = Object.fromEntries(FILTERS.map((name) => [name, params[name]]));
  const asked = ask("history", apiUrl("v1/history", { ...period.query, ...filters }), {
    version: minuteVersion(params),
  });
  // Sources that were imported, and models that have gone, are in the history but not in the site.
  const everything = ask("everything", apiUrl("v1/usage", { by: "source,model", timezone: TIME_ZONE })).data;
  const groups = [...site.groups, ...(everything?.rows ?? [])];
  const sources = distinct([...site.sources.map(({ name }) => name), ...groups.map(({ source }) => source)]).map(
    (name) => ({ name }),
  );
  const recorded = (series) => Object.values(series.states).some((values) => values.some(Boolean));
  const kinds = kindsAmong((asked.data?.series ?? []).filter(recorded).map((series) => series.kind));
  const kind = kinds.includes(params.kind) ? params.kind : kinds[0];

  const show = (history) => {
    if (!kind) return nothingRecorded(history, everything, params);
    const query = { start: history.start, end: history.end, timezone: TIME_ZONE, ...filters, kind };
    // The other questions take the chart's exact period, so that all agree. Its moving on is not a new question.
    const askToo = (name, path, more) =>
      ask(name, apiUrl(path, { ...query, ...more }), {
        about: [period.query, filters, kind, more],
        version: history.start + history.end,
        gap: 0,
      });
    const usage = (by) => askToo(`usage ${by}`, "v1/usage", { by });
    const measured = askToo("utilisation", "v1/history/utilisation");
    const byTier = usage("tier,state");
    return h(
      "div.stack",
      notes(history.notes),
      totalsCard(byTier, kind),
      charts(
        history,
        history.series.find((series) => series.kind === kind),
        query,
      ),
      h(
        "div.halves",
        h(
          "div.stack",
          stateUsageCard("model", usage("model,memory_gb,profile,state"), query),
          holderUsageCard("project", usage("project,state"), query),
        ),
        h("div.stack", stateUsageCard("tier", byTier, query), holderUsageCard("user", usage("user,state"), query)),
      ),
      (measured.error || measured.data?.totals.length > 0) && utilisationCards(measured),
      byTier.data?.currency && costCards(askToo("cost", "v1/cost", { kind: "" }), { ...query, kind: "" }),
      heatmapCard(params, history, askToo),
      legend(),
    );
  };

  const kindChoice =
    kinds.length > 1 &&
    select(
      "kind",
      kinds.map((each) => [each, kindTitle(each)]),
      { label: "Kind", value: kind },
    );
  const report = apiUrl("v1/report", { ...period.query, ...filters, format: "html" });
  const reportLink = h("a.button", { href: report, target: "_blank" }, "Report to print");
  const simulated = asked.data?.simulated ? " The history is simulated." : "";
  return [
    pageHead(
      "History",
      `${kindTitle(kind ?? params.kind ?? "whole")}: how they were used.${simulated}`,
      h("div.filters", siteFilters({ sources, groups }, FILTERS), kindChoice),
    ),
    h("div.filters", rangeButtons(RANGES, period), periodFields(period, asked.data), reportLink),
    asked.error ? card({}, answer(asked, "The history could not be loaded")) : answer(asked, "", show),
  ];
}
