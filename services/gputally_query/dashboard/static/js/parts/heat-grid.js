// Rows of cells, each shaded by a share from 0 to 1: nodes by time, or weekdays by hour.

import { h } from "../core/dom.js";
import { measure, widthOf } from "./measure.js";
import { hatching, stretches } from "./time-chart.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const LEVELS = 8;
export const UNKNOWN = "unknown";

// The two ends of the scale are kept for none and all.
function level(share) {
  if (typeof share !== "number") return share;
  return share < 0.001 ? 0 : share > 0.999 ? LEVELS : Math.min(LEVELS - 1, Math.max(1, Math.round(share * LEVELS)));
}

function strip(grid, shares, xs) {
  const { name, height } = grid;
  const levels = shares.map(level);
  const seam = grid.seams ? 2 : 0;
  const shade = (value) => {
    const runs = stretches(levels.length, (index) => levels[index] === value);
    if (value === null)
      return h("path.nothing", { d: runs.map(([first, end]) => `M${xs[first]} ${height / 2}H${xs[end]}`).join("") });
    const boxes = seam ? levels.flatMap((each, index) => (each === value ? [[index, index + 1]] : [])) : runs;
    const d = boxes.map(([first, end]) => `M${xs[first]} 0H${xs[end] - seam}V${height}H${xs[first]}Z`).join("");
    return value === UNKNOWN
      ? h("path", { d, fill: `url(#${name}-unknown)` })
      : h("path.heat", { d, vars: { level: value / LEVELS } });
  };
  return [...new Set(levels)].map(shade);
}

/**
 * `grid` is `{ name, tone, height, seams, edges, ticks(width), rows }`, and a row
 * `{ key, label, shares, summary, describe(index) }`.
 * A share is a number, UNKNOWN, or null where nothing was recorded.
 */
export function heatGrid(grid) {
  const { name, tone, height, edges, rows } = grid;
  const width = widthOf(name);
  const x = (edge) => Math.round(((edge - edges[0]) / (edges.at(-1) - edges[0])) * width);
  const xs = edges.map(x);
  const line = (row) => {
    const point = (event) => {
      const offset = event.clientX - event.currentTarget.getBoundingClientRect().left;
      const index = Math.max(
        0,
        xs.slice(0, -1).findLastIndex((left) => left <= offset),
      );
      showTooltip(event.clientX, event.clientY, () => row.describe(index));
    };
    const onpointerleave = (event) => event.pointerType !== "touch" && hideTooltip();
    const svg = h(
      "svg",
      { width, height, "aria-hidden": "true", onpointermove: point, onpointerdown: point, onpointerleave },
      strip(grid, row.shares, xs),
    );
    return h("li", { key: row.key }, h("span.label", row.label), h("div.strip", svg), h("span.figure", row.summary));
  };
  const tick = ([edge, label]) => x(edge) < width - 20 && h("text", { x: x(edge), y: 12 }, label);
  const axis = h("svg", { width, height: 16 }, hatching(`${name}-unknown`), grid.ticks(width).map(tick));
  const foot = h(
    "li.axis",
    { key: "axis", "aria-hidden": "true" },
    h("span"),
    h("div.strip", { mounted: measure(name) }, axis),
    h("span"),
  );
  return h("ul.heat-grid", { class: `${name} tone-${tone}` }, rows.map(line), foot);
}

export function heatKey(tone, low, high, ...others) {
  const steps = [0, 0.25, 0.5, 0.75, 1].map((share) => h("i.heat", { vars: { level: share } }));
  const ramp = h("li", low, h("span.ramp", { class: `tone-${tone}` }, steps), high);
  return h("ul.counts", ramp, others, h("li", h("i.line-key.nothing"), "No data"));
}
