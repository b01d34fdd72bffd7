// The map: a tile for each node, a cell for each unit. Scattered free cells are fragmentation.

import { h } from "../core/dom.js";
import { byName, capital, number, plural, words } from "../core/format.js";
import { nodeLink } from "../core/route.js";
import { added, byType, grouped, STATES } from "../core/units.js";
import { icon } from "../parts/icons.js";
import { measure, widthOf } from "../parts/measure.js";
import { stateName, statesInWords } from "../parts/states.js";
import { hideTooltip, showTooltip } from "../parts/tooltip.js";
import { KINDS } from "../vocabulary.js";

const MOST_CELLS = 128;
const ROWS_IN_A_BLOCK = 8;
const tiles = new WeakMap();

// Cells of one state in one line are a single element with a repeating background: a third of the elements to lay out.
function cells(type, { across, scale }) {
  const runs = [];
  let placed = 0;
  for (const state of STATES) {
    for (let left = Math.ceil(type[state] / scale); left > 0; ) {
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
  const width = across * pitch + (named ? 16 : 6);
  const height = Math.ceil(count / across) * pitch + (named ? 28 : 6);
  return { across, scale, pitch, width, height, named, columns: Math.max(1, Math.floor(widthOf("map") / width)) };
}

function describe(row) {
  const counts = STATES.filter((state) => row.type[state]).map((state) => h("li", stateName(state), h("b", number(row.type[state]))));
  const findings = row.findings.map(({ severity, code }) => h("li", icon(severity), capital(words(code))));
  return [h("b.name", row.node.node), h("p.muted", [row.name, row.tier, ...row.remarks].join(" · ")), h("ul", counts, findings)];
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

function moveFocus(event, columns) {
  const all = [...event.currentTarget.querySelectorAll(".tile")];
  const at = all.indexOf(event.target);
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -at, End: all.length - 1 - at };
  if (!(event.key in steps) || event.altKey || event.metaKey) return;
  event.preventDefault();
  all[at + steps[event.key]]?.focus();
}

function fragmentation(rows) {
  const { free, total, unknown } = added(rows.map((row) => row.type));
  const withFree = rows.filter((row) => row.type.free > 0);
  const whole = withFree.filter((row) => row.type.free === row.type.total).length;
  if (unknown === total) return h("p", `All ${number(total)} unknown`);
  return [
    h("p", h("b", number(free)), ` of ${number(total)} free`, free > 0 && `, on ${plural(withFree.length, "node")}`),
    h("p.muted", `${whole ? plural(whole, "node") : "No node"} wholly free`),
  ];
}

function section(rows, named) {
  const layout = layoutOf(rows, named);
  const { columns, pitch, across, width, height, scale } = layout;
  // The browser skips the layout of blocks that are out of sight. Each holds whole lines, so the seams do not show.
  const blocks = [];
  for (let start = 0; start < rows.length; start += columns * ROWS_IN_A_BLOCK) {
    const members = rows.slice(start, start + columns * ROWS_IN_A_BLOCK);
    const vars = { height: `${Math.ceil(members.length / columns) * height}px` };
    blocks.push(h("div.block", { vars }, members.map((row) => tile(row, layout, row === rows[0]))));
  }
  const [{ name, node, section: key }] = rows;
  const props = {
    class: named ? "named" : "",
    role: "group",
    "aria-label": `${name} in ${node.source}. Arrow keys move between nodes.`,
    vars: { columns, across, pitch: `${pitch}px`, width: `${width}px` },
    mounted: measure("map"),
    onkeydown: (event) => moveFocus(event, columns),
    onpointerover: point,
    onfocusin: point,
    onpointerleave: hideTooltip,
    onfocusout: hideTooltip,
  };
  const heading = h("header", h("h2.name", name, " ", h("span.muted", node.source)), fragmentation(rows), scale > 1 && h("p.muted", `A cell is up to ${scale} units`));
  return h("section.map-section", { key }, heading, h("div.tiles", props, blocks));
}

export function nodeMap(rows, { named, byFree }) {
  shownRows = rows.filter((row) => row.type);
  const sections = [...grouped(shownRows, (row) => row.section).values()];
  const rank = ([row]) => KINDS.indexOf(row.type.kind);
  sections.sort((a, b) => rank(a) - rank(b) || byType(a[0].type, b[0].type) || byName(a[0].node.source, b[0].node.source));
  return sections.map((members) => section(byFree ? members.sort((a, b) => b.type.free - a.type.free) : members, named));
}
