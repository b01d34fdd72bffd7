// Nodes by time, shaded by the share of each node's units that was in a chosen state.

import { h } from "../../core/dom.js";
import { dateTime, decimal, number, percent, sum } from "../../core/format.js";
import { link, setParams } from "../../core/route.js";
import { namesDrawnAs } from "../../core/units.js";
import { stepEdges, timeTicks } from "../../parts/axes.js";
import { chosen, input, select } from "../../parts/controls.js";
import { heatGrid, heatKey, UNKNOWN } from "../../parts/heat-grid.js";
import { answer, card, notice } from "../../parts/layout.js";
import { widthOf } from "../../parts/measure.js";
import { stateName } from "../../parts/states.js";

const SHADES = [
  ["in_use", "In use"],
  ["free", "Free"],
  ["stranded", "Stranded"],
  ["backfill", "Backfill"],
  ["unavailable", "Unavailable"],
];
const PAGE = 40;

function nodeRow({ source, node, states, models }, heatmap, edges, shade) {
  const at = (names, index) => sum(names, (state) => states[state]?.[index] ?? 0);
  const counted = shade === "in_use" ? ["allocated", "backfill"] : [shade];
  const steps = heatmap.times.map((_, index) => {
    const [total, unknown] = [at(Object.keys(states), index), at(namesDrawnAs("unknown", states), index)];
    return { total, known: total - unknown, counted: at(counted, index), length: edges[index + 1] - edges[index] };
  });
  const shares = steps.map((step) =>
    !step.total ? null : step.known < step.total / 2 ? UNKNOWN : Math.min(1, step.counted / step.known),
  );
  const known = sum(steps, (step) => step.known * step.length);
  const describe = (index) => {
    const lines = Object.keys(states)
      .filter((state) => states[state][index])
      .map((state) => h("li", stateName(state), h("b", decimal(states[state][index]))));
    const when = h("p.muted", `${dateTime(edges[index])} – ${dateTime(edges[index + 1])}`);
    return [
      h("b.name", node),
      h("p.muted", [source, ...models].join(" · ")),
      when,
      lines.length ? h("ul", lines) : h("p", "Nothing was recorded"),
    ];
  };
  const label = h(
    "a",
    { href: link("nodes", { start: heatmap.start, end: heatmap.end }, source, node), title: `${node} in ${source}` },
    node,
  );
  const summary = known > 0 ? percent(sum(steps, (step) => step.counted * step.length) / known) : "?";
  return { key: JSON.stringify([source, node]), label, shares, summary, describe };
}

let last = {};

function grid(heatmap, shade) {
  const width = widthOf("heatmap");
  if (last.heatmap === heatmap && last.shade === shade && last.width === width) return last.view;
  const edges = stepEdges(heatmap);
  const rows = heatmap.nodes.map((node) => nodeRow(node, heatmap, edges, shade));
  const ticks = (pixels) => timeTicks(edges[0], edges.at(-1), pixels);
  last = { heatmap, shade, width, view: heatGrid({ name: "heatmap", tone: shade, height: 14, edges, ticks, rows }) };
  return last.view;
}

export function heatmapCard(params, history, askAboutPeriod) {
  const shade = chosen("shade", SHADES);
  const heatmap = askAboutPeriod("heatmap", "v1/history/heatmap", {
    search: params.search,
    after: params.after,
    limit: PAGE,
  });
  // A later page keeps the period of the first, which an old link or the passing of time may have left behind.
  const differs = (name) =>
    Math.abs(Date.parse(heatmap.data[name]) - Date.parse(history[name])) > heatmap.data.step_seconds * 1000;
  if (params.after && heatmap.data && ["start", "end"].some(differs)) {
    setParams({}, { replace: true });
    return null;
  }
  const turn = (text, after, disabled) =>
    h("button.button.little", { type: "button", disabled, onclick: () => setParams({ after }) }, text);
  const show = (data) => {
    if (!data.nodes.length) return notice("No node matches", null, params.after && turn("Back to the first nodes", ""));
    const paged =
      (data.next || params.after) &&
      h(
        "span.row",
        `${number(data.nodes.length)} of ${number(data.total)} nodes`,
        turn("First", "", !params.after),
        turn("Next", data.next, !data.next),
      );
    return [
      h("div.body", grid(data, shade)),
      h("footer.spread", heatKey(shade, "None", "All", h("li", h("i.hatch-key"), "Mostly unknown")), paged),
    ];
  };
  const actions = h(
    "div.filters",
    input("search", { type: "search", placeholder: "Search by name", "aria-label": "Search nodes" }),
    select("shade", SHADES, { label: "Shade by", value: shade, clears: { after: params.after } }),
  );
  return card(
    { title: "Nodes over time", note: "How much of each node was in the chosen state. The average is on the right.", actions },
    answer(heatmap, "The heatmap could not be loaded", show),
  );
}
