// Counts over time, as steps: nothing is interpolated, and a gap is left empty and named.

import { h } from "../core/dom.js";
import { dateTime, decimal, number } from "../core/format.js";
import { redraw } from "../core/redraw.js";
import { timeTicks, valueTicks } from "./axes.js";
import { measure, widthOf } from "./measure.js";
import { swatch } from "./states.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

const [LEFT, TOP, BOTTOM] = [44, 8, 22];
const MARKED = ["reserved", "stranded", "backfill", "unavailable"];
/** From the ground up: what is in use, what is idle, what is out of reach. */
export const STACKING = ["allocated", "backfill", "stranded", "reserved", "free", "unavailable", "unknown"];

/** The step that is pointed at, and where a drag began. */
let cursor = {};

export function hatching(id) {
  const props = { id, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return h("pattern", props, h("path.hatch", { d: "M2.5 0v5" }));
}

function marks(name) {
  const tile = (state) => h("image", { href: `static/img/mark-${state}.svg`, width: 9, height: 9, opacity: 0.6 });
  const pattern = (state) =>
    h("pattern", { id: `${name}-${state}`, width: 9, height: 9, patternUnits: "userSpaceOnUse" }, tile(state));
  return h("defs", MARKED.map(pattern), hatching(`${name}-unknown`));
}

/** `[first, end)` of each stretch of steps for which `holds` is true. */
export function stretches(count, holds) {
  const found = [];
  for (let index = 0; index < count; index += 1) {
    if (!holds(index)) continue;
    if (found.at(-1)?.[1] === index) found.at(-1)[1] += 1;
    else found.push([index, index + 1]);
  }
  return found;
}

function outline(values, [first, end], xs, y) {
  let path = `M${xs[first]} ${y(values[first])}`;
  for (let index = first; index < end; index += 1) path += `V${y(values[index])}H${xs[index + 1]}`;
  return path;
}

function area(tops, floors, stretch, xs, y) {
  let path = outline(tops, stretch, xs, y);
  for (let index = stretch[1] - 1; index >= stretch[0]; index -= 1) path += `V${y(floors[index])}H${xs[index]}`;
  return `${path}Z`;
}

function plot({ name, edges, layers, height }, width) {
  const count = edges.length - 1;
  let floors = Array(count).fill(0);
  const stacked = layers.map((layer) => {
    if (!layer.state) return { ...layer, tops: layer.values };
    const below = floors;
    floors = below.map((floor, index) => floor + (layer.values[index] ?? 0));
    return { ...layer, tops: floors, floors: below };
  });
  const most = stacked.flatMap(({ tops }) => tops).reduce((a, b) => Math.max(a, b), 1);
  const ticks = valueTicks(most, height > 200 ? 6 : 4);
  const x = (time) => Math.round((LEFT + ((time - edges[0]) / (edges[count] - edges[0])) * (width - LEFT)) * 10) / 10;
  const y = (value) => Math.round((TOP + (1 - value / most) * (height - TOP - BOTTOM)) * 10) / 10;
  const xs = edges.map(x);
  const shape = ({ state, values, tops, floors: below, faint }) => {
    const known = stretches(count, (index) => values[index] !== null);
    if (!state) return h("path.line", { d: known.map((part) => outline(tops, part, xs, y)).join("") });
    if (!values.some(Boolean)) return null;
    const d = known.map((part) => area(tops, below, part, xs, y)).join("");
    if (faint) return h("path.area.faint", { class: `s-${state}`, d });
    const marked = MARKED.includes(state) || state === "unknown";
    return h(
      "g",
      h("path.area", { class: `s-${state}`, d }),
      marked && h("path", { d, fill: `url(#${name}-${state})` }),
    );
  };
  const gap = ([first, end]) =>
    h(
      "g.gap",
      h("path", { d: `M${xs[first]} ${TOP}V${y(0)}M${xs[end]} ${TOP}V${y(0)}` }),
      xs[end] - xs[first] > 56 && h("text", { x: (xs[first] + xs[end]) / 2, y: (TOP + y(0)) / 2 }, "No data"),
    );
  const valueTick = (value) => [
    h("path.grid", { d: `M${LEFT} ${y(value)}H${width}` }),
    h("text.value", { x: LEFT - 6, y: y(value) + 4 }, number(value)),
  ];
  const timeTick = ([time, label]) =>
    x(time) < width - 22 && [
      h("path.tick", { d: `M${x(time)} ${y(0)}v4` }),
      h("text", { x: x(time), y: height - 4 }, label),
    ];
  // The record always ends a few seconds before now, which is no gap to point at.
  const isGap = ([first, end]) => end < count || xs[end] - xs[first] > 3;
  const gaps = stretches(count, (index) => layers.every(({ values }) => values[index] === null)).filter(isGap);
  const view = h(
    "g",
    marks(name),
    ticks.map(valueTick),
    stacked.map(shape),
    gaps.map(gap),
    timeTicks(edges[0], edges[count], width - LEFT).map(timeTick),
  );
  return { xs, view };
}

export const layerKey = ({ state, label, faint }) =>
  h("span.state", state ? swatch(state, faint) : h("i.line-key"), label);

function describe({ edges, layers }, index) {
  const known = layers.filter(
    ({ values, state }) => values[index] !== null && (values[index] > 0 || !state || layers.length < 4),
  );
  const lines = known.toReversed().map((layer) => h("li", layerKey(layer), h("b", decimal(layer.values[index]))));
  return [
    h("p.muted", `${dateTime(edges[index])} – ${dateTime(edges[index + 1])}`),
    lines.length ? h("ul", lines) : h("p", "Nothing was recorded"),
  ];
}

function handlers(chart, xs) {
  const { name, edges, onzoom } = chart;
  const pointAt = (element, index, top) => {
    cursor = { name, index, from: cursor.name === name ? cursor.from : undefined };
    const box = element.getBoundingClientRect();
    showTooltip(box.left + (xs[index] + xs[index + 1]) / 2, top ?? box.top, () => describe(chart, index));
    redraw();
  };
  const point = (event) => {
    const offset = event.clientX - event.currentTarget.getBoundingClientRect().left;
    pointAt(
      event.currentTarget,
      Math.max(
        0,
        xs.slice(0, -1).findLastIndex((x) => x <= offset),
      ),
      event.clientY,
    );
  };
  const leave = () => {
    cursor = {};
    hideTooltip();
    redraw();
  };
  return {
    onpointermove: point,
    onpointerleave: (event) => event.pointerType !== "touch" && leave(),
    onblur: leave,
    onpointerdown(event) {
      point(event);
      if (!onzoom || event.pointerType === "touch" || event.button) return;
      cursor.from = cursor.index;
      event.currentTarget.setPointerCapture(event.pointerId);
    },
    onpointerup() {
      const { from, index } = cursor;
      if (from === undefined) return;
      leave();
      if (from !== index) onzoom(edges[Math.min(from, index)], edges[Math.max(from, index) + 1]);
    },
    onkeydown(event) {
      const last = edges.length - 2;
      const at = cursor.name === name ? cursor.index : last + 1;
      const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: last }[event.key];
      if (to === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      pointAt(event.currentTarget, Math.max(0, Math.min(last, to)));
    },
  };
}

const plots = new Map();

/**
 * `chart` is `{ name, label, edges, layers, height, data, onzoom }`. A layer is `{ label, values, state, faint }`: those with a
 * state are stacked areas, and the others are lines. The plot is made again when `data` or the width changes.
 */
export function timeChart(chart) {
  const { name, label, height, data, edges } = chart;
  const width = widthOf(name);
  if (plots.get(name)?.data !== data || plots.get(name).width !== width)
    plots.set(name, { data, width, ...plot(chart, width) });
  const { xs, view } = plots.get(name);
  const { index, from = index } = cursor.name === name && cursor.index < edges.length - 1 ? cursor : {};
  const [left, right] = [xs[Math.min(from, index)], xs[Math.max(from, index) + 1]];
  const pointed =
    index !== undefined &&
    h("rect.cursor", { x: left, y: TOP, width: Math.max(1.5, right - left), height: height - TOP - BOTTOM });
  const props = {
    key: name,
    tabindex: 0,
    role: "img",
    "aria-label": `${label}. Arrow keys read out each step.`,
    mounted: measure(name),
  };
  return h("div.chart", { ...props, ...handlers(chart, xs) }, h("svg", { width, height }, view, pointed));
}
