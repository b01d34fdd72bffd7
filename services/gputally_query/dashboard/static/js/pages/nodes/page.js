// Nodes: the same filters over a map or a table.

import { h } from "../../core/dom.js";
import { number, plural } from "../../core/format.js";
import { inventory } from "../../core/inventory.js";
import { link } from "../../core/route.js";
import { STATES } from "../../core/units.js";
import { chosen, clearFilters, filter, input, segments, siteFilters } from "../../parts/controls.js";
import { card, failure, loading, notice, pageHead } from "../../parts/layout.js";
import { widthOf } from "../../parts/measure.js";
import { legend, stateKey } from "../../parts/states.js";
import { blocksVersion } from "./map-blocks.js";
import { nodeMap } from "./map.js";
import { matchingRows, TROUBLES } from "./rows.js";
import { nodeTable } from "./table.js";

const FILTERS = ["search", "source", "model", "kind", "tier", "state"];
const VIEWS = [
  ["", "Map"],
  ["table", "Table"],
];
const ORDERS = [
  ["", "By name"],
  ["-free", "Most free first"],
];
const SIZES = [
  ["named", "With names"],
  ["compact", "Compact"],
];
const MOST_NAMED = 250;

function mapCard(rows, params) {
  const size = SIZES.some(([value]) => value === params.size)
    ? params.size
    : rows.length > MOST_NAMED
      ? "compact"
      : "named";
  const order = chosen("sort", ORDERS);
  const uncounted = rows.filter((row) => !row.type).length;
  const inTable = h(
    "a",
    { href: link("nodes", { ...params, view: "table", sort: "total" }) },
    "See them in the table.",
  );
  return card(
    { key: "map" },
    h(
      "header.map-tools",
      stateKey(),
      h("div.row", segments("sort", "Order", ORDERS, order), segments("size", "Tiles", SIZES, size)),
    ),
    nodeMap(rows, { named: size === "named", byFree: order === "-free" }),
    uncounted > 0 && h("footer", `No GPUs are counted on ${plural(uncounted, "more node")}. `, inTable),
  );
}

let matched = {};

function results(site, params) {
  if (inventory.error) return { content: card({}, failure("The nodes could not be loaded", inventory.error)) };
  if (!inventory.nodes) return { content: loading() };
  if (!inventory.nodes.size)
    return { content: card({}, notice("No GPU nodes yet", "Nodes appear here as soon as a source reports them.")) };
  const inputs = JSON.stringify([
    inventory.version,
    site.staleKey,
    site.sources.length,
    FILTERS.map((name) => params[name]),
  ]);
  if (inputs !== matched.inputs) {
    const rows = matchingRows(site, params);
    matched = { inputs, rows, count: new Set(rows.map((row) => row.node)).size };
  }
  const { rows, count } = matched;
  const all = plural(inventory.nodes.size, "GPU node");
  const summary = count === inventory.nodes.size ? all : `${number(count)} of ${all}`;
  if (!count)
    return {
      summary,
      content: card(
        {},
        notice("No node matches", "Search for a name, model, state, reason, user or project.", clearFilters(FILTERS)),
      ),
    };
  return {
    summary,
    content: params.view === "table" ? card({ key: "table" }, nodeTable(rows, params)) : mapCard(rows, params),
  };
}

let last = {};

export function nodesPage({ params }, site) {
  const inputs = JSON.stringify([
    inventory.version,
    site.staleKey,
    site.sources.length,
    params,
    widthOf("map"),
    blocksVersion(),
  ]);
  if (inputs !== last.inputs) last = { inputs, ...results(site, params) };
  const filters = h(
    "div.filters",
    input("search", {
      type: "search",
      placeholder: "Name, model, state, user…",
      "aria-label": "Search nodes",
      pause: 120,
    }),
    siteFilters(site, ["source", "model", "kind", "tier"]),
    filter(
      "state",
      "All states",
      [...STATES.map((state) => [state, `Has ${state} GPUs`]), ...Object.entries(TROUBLES)],
    ),
    segments("view", "View", VIEWS, chosen("view", VIEWS)),
  );
  const outdated = inventory.nodes && !inventory.current;
  return [
    pageHead("Nodes", last.summary ?? " ", filters),
    h("div", { class: outdated ? "outdated" : "" }, last.content),
    legend(),
  ];
}
