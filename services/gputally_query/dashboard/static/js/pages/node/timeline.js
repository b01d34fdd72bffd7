// A node's past: its states, change by change, and who held its units.

import { apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { h } from "../../core/dom.js";
import { capital, dateTime, duration, number, plural, sum } from "../../core/format.js";
import { grouped, kindTitle, namesDrawnAs } from "../../core/units.js";
import { answer, card, notes, notice, table } from "../../parts/layout.js";
import { swatch } from "../../parts/states.js";
import { STACKING, timeChart } from "../../parts/time-chart.js";
import { minuteVersion, periodOf, rangeButtons, zoom } from "../../parts/period.js";

const RANGES = [
  ["6h", "6 h"],
  ["24h", "24 h"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];
const MOST_HOLDERS = 50;

function statesChart(timeline, kind, spans) {
  const edges = [Date.parse(timeline.start)];
  const steps = [];
  const reach = (time, states) => {
    if (Date.parse(time) <= edges.at(-1)) return;
    edges.push(Date.parse(time));
    steps.push(states);
  };
  for (const span of spans) {
    reach(span.start, null);
    reach(span.end, span.states);
  }
  reach(timeline.end, null);
  const layers = STACKING.map((state) => ({
    state,
    label: capital(state),
    values: steps.map((states) => states && sum(namesDrawnAs(state, states), (name) => states[name])),
  }));
  return timeChart({
    name: `timeline-${kind}`,
    label: "This node's states over time",
    edges,
    layers,
    height: 150,
    data: timeline,
    onzoom: zoom,
  });
}

function pastHolders(timeline) {
  const [start, end] = [Date.parse(timeline.start), Date.parse(timeline.end)];
  const latest = timeline.holders.toSorted((a, b) => Date.parse(b.start) - Date.parse(a.start)).slice(0, MOST_HOLDERS);
  const line = (holder) => {
    const [from, to] = [Math.max(start, Date.parse(holder.start)), Math.min(end, Date.parse(holder.end))];
    const vars = { from: (from - start) / (end - start), share: (to - from) / (end - start) };
    return h(
      "tr",
      h(
        "th.name",
        { scope: "row" },
        holder.workload,
        h(
          "div.muted.small",
          [holder.user, holder.project, holder.state, holder.evicted && "evicted"].filter(Boolean).join(" · "),
        ),
      ),
      h("td.figure", { "data-label": "GPUs" }, number(holder.units)),
      h("td.figure", { "data-label": "from" }, dateTime(from)),
      h("td.figure", { "data-label": "for" }, duration(to - from)),
      h("td.wide-only", h("div.span", { vars }, swatch(holder.state))),
    );
  };
  const headings = ["Job", ["GPUs", "figure"], ["From", "figure"], ["For", "figure"], ["When", "wide-only when"]];
  const cut = timeline.holders.length > latest.length ? ` (the latest ${MOST_HOLDERS} are listed)` : "";
  return h(
    "details.past",
    h("summary", `${plural(timeline.total_holders ?? timeline.holders.length, "job")} in this period${cut}`),
    h("div.holders", table("Past jobs", headings, latest.map(line))),
  );
}

function show(timeline) {
  if (!timeline.spans.length)
    return notice("Nothing was recorded for this node in this period", timeline.notes.join(" "));
  const kinds = [...grouped(timeline.spans, (span) => span.kind)];
  const chart = ([kind, spans]) => [
    kinds.length > 1 && h("h3", kindTitle(kind)),
    statesChart(timeline, kind, spans),
  ];
  return [
    h("div.body.stack.tight", kinds.map(chart), notes(timeline.notes)),
    timeline.holders.length > 0 && pastHolders(timeline),
  ];
}

export function nodeTimeline(source, node, params, changed) {
  const period = periodOf(params, RANGES, "24h");
  const url = apiUrl("v1/history/timeline", { source, node, ...period.query });
  const timeline = ask("timeline", url, { version: `${minuteVersion(params)} ${changed}`, gap: 5000 });
  return card(
    { title: "Timeline", actions: rangeButtons(RANGES, period) },
    answer(timeline, "The timeline could not be loaded", show),
  );
}
