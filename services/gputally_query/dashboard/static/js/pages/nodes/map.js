// The map: a tile for each node, a cell for each unit. Scattered free cells are fragmentation.

import { h } from "../../core/dom.js";
import { byName, capital, number, plural, sum, words } from "../../core/format.js";
import { nodeLink } from "../../core/route.js";
import { byKind, byType, grouped, STATES } from "../../core/units.js";
import { icon } from "../../parts/icons.js";
import { measure, widthOf } from "../../parts/measure.js";
import { stateName, statesInWords } from "../../parts/states.js";
import { hideTooltip, showTooltip } from "../../parts/tooltip.js";
import { focusedTile, focusTile, isNear, noteFocus, watchBlock } from "./map-blocks.js";

const MOST_CELLS = 128;
const MOST_UNCUT = 400;
const ROWS_IN_A_BLOCK = 6;
const tiles = new WeakMap();

// Cells of one state in one line are a single element with a repeating background: a third of the elements to lay out.
function cells(type, { across, scale }) {
  const runs = [];
  let placed = 0;
  for (const state of STATES) {
    for (let left = Math.ceil(type[state] / scale); left > 0;) {
      const count = Math.min(left, across - (placed % across));
      runs.push(h("i.cells", { class: `s-${state}`, vars: { count } }));
      left -= count;
      placed += count;
    }
  }
  return runs;
}

// Names in one pool often differ only at the end, so that is the part to keep.
function shortName(name, width) {
  const host = /^[\d.]+$/.test(name) ? name : name.split(".")[0];
  const most = Math.floor((width - 12) / 6.6);
  return host.length > most ? `…${host.slice(1 - most)}` : host;
}

function tile(row, layout, isFirst) {
  const look = `${layout.across}|${layout.scale}|${layout.named}|${isFirst}`;
  if (tiles.get(row)?.look === look) return tiles.get(row).view;
  const { source, node } = row.node;
  const worst = row.findings.find(({ severity }) => severity !== "info")?.severity;
  const props = {
    key: row.key,
    class: worst,
    "data-place": row.key,
    href: nodeLink(source, node),
    tabindex: isFirst ? 0 : -1,
    "aria-label": `${node}: ${statesInWords(row.type)}`,
  };
  const label = layout.named ? [h("span", shortName(node, layout.width - (worst ? 16 : 0)), worst && icon(worst))] : [];
  const view = h("a.tile", props, label, cells(row.type, layout));
  tiles.set(row, { look, view });
  return view;
}

function layoutOf(rows, named) {
  const most = rows.reduce((largest, row) => Math.max(largest, row.type.total), 1);
  const scale = Math.ceil(most / MOST_CELLS);
  const count = Math.ceil(most / scale);
  const across = count > 16 ? 16 : named ? 8 : Math.min(count, 4);
  const pitch = named ? (across > 8 ? 12 : 16) : 9;
  const width = across * pitch + (named ? 16 : 8);
  const height = Math.ceil(count / across) * pitch + (named ? 28 : 8);
  return { across, scale, pitch, width, height, named, columns: Math.max(1, Math.floor(widthOf("map") / width)) };
}

function describe(row) {
  const counts = STATES.filter((state) => row.type[state]).map((state) =>
    h("li", stateName(state), h("b", number(row.type[state]))),
  );
  const findings = row.findings.map(({ severity, code }) => h("li", icon(severity), capital(words(code))));
  return [
    h("b.name", row.node.node),
    h("p.muted", [row.name, row.tier, ...row.remarks].join(" · ")),
    h("ul", counts, findings),
  ];
}

let shownRows = [];

function point(event) {
  const element = event.target.closest(".tile");
  if (!element || event.pointerType === "touch") return hideTooltip();
  const { right, bottom } = element.getBoundingClientRect();
  showTooltip(right - 12, bottom - 12, () => {
    const row = element.isConnected && shownRows.find(({ key }) => key === element.dataset.place);
    return row && describe(row);
  });
}

function moveFocus(event, rows, columns) {
  const at = rows.findIndex((row) => row.key === focusedTile());
  const to = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - columns,
    ArrowDown: at + columns,
    Home: 0,
    End: rows.length - 1,
  }[event.key];
  if (to === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  const row = rows[to];
  if (!row) return;
  const drawn = event.currentTarget.querySelector(`[data-place="${CSS.escape(row.key)}"]`);
  if (drawn) drawn.focus();
  else focusTile(row.key);
}

function blocks(rows, layout) {
  const size = layout.columns * ROWS_IN_A_BLOCK;
  return Array.from({ length: Math.ceil(rows.length / size) }, (_, index) => {
    const members = rows.slice(index * size, (index + 1) * size);
    const name = `${rows[0].section}|${index}`;
    const filled = shownRows.length <= MOST_UNCUT || isNear(name) || members.some((row) => row.key === focusedTile());
    // A section's first tile is always there, since Tab stops at it.
    const drawn = filled ? members : members.filter((row) => row === rows[0]);
    const props = {
      "data-block": name,
      vars: { lines: Math.ceil(members.length / layout.columns) },
      mounted: watchBlock,
    };
    return h(
      "div.block",
      props,
      drawn.map((row) => tile(row, layout, row === rows[0])),
    );
  });
}

function fragmentation(rows) {
  const [free, total, unknown] = ["free", "total", "unknown"].map((count) => sum(rows, (row) => row.type[count]));
  const withFree = rows.filter((row) => row.type.free > 0);
  const whole = withFree.filter((row) => row.type.free === row.type.total).length;
  if (unknown === total) return h("p", `All ${number(total)} unknown`);
  const more = unknown > 0 && `, ${number(unknown)} more unknown`;
  return [
    h("p", h("b", number(free)), ` of ${number(total - unknown)} free`, more),
    free > 0 && h("p.muted", `${plural(whole, "node")} fully free, ${number(withFree.length - whole)} partly`),
  ];
}

function section(rows, named) {
  const layout = layoutOf(rows, named);
  const { columns, pitch, across, width, height, scale } = layout;
  const [{ name, node, section: key }] = rows;
  const props = {
    class: named ? "named" : "",
    role: "group",
    "aria-label": `${name} in ${node.source}. Arrow keys move between nodes.`,
    vars: { columns, across, pitch: `${pitch}px`, width: `${width}px`, height: `${height}px` },
    mounted: measure("map"),
    onkeydown: (event) => moveFocus(event, rows, columns),
    onpointerover: point,
    onfocusin(event) {
      noteFocus(event.target.dataset.place);
      point(event);
    },
    onpointerleave: hideTooltip,
    onfocusout: hideTooltip,
  };
  const heading = h(
    "header",
    h("h2.name", name, " ", h("span.muted", node.source)),
    fragmentation(rows),
    scale > 1 && h("p.muted", `One square stands for up to ${scale}`),
  );
  return h("section.map-section", { key }, heading, h("div.tiles", props, blocks(rows, layout)));
}

export function nodeMap(rows, { named, byFree }) {
  shownRows = rows.filter((row) => row.type);
  const sections = [...grouped(shownRows, (row) => row.section).values()];
  sections.sort(
    ([a], [b]) => byKind(a.type.kind, b.type.kind) || byType(a.type, b.type) || byName(a.node.source, b.node.source),
  );
  return sections.map((members) =>
    section(byFree ? members.sort((a, b) => b.type.free - a.type.free) : members, named),
  );
}
