// The nodes as a table that can be sorted, a page at a time.

import { h } from "../../core/dom.js";
import { byName, capital, number, words } from "../../core/format.js";
import { nodeLink, setParams } from "../../core/route.js";
import { freeText } from "../../core/units.js";
import { icon } from "../../parts/icons.js";
import { countCell, table } from "../../parts/layout.js";
import { stateBar } from "../../parts/states.js";

const PAGE = 100;
const count = (name) => (row) => row.type?.[name] ?? 0;
const COLUMNS = [
  { id: "node", title: "Node", of: (row) => row.node.node },
  { id: "source", title: "Source", of: (row) => row.node.source, classes: "wide-only" },
  { id: "model", title: "Model", of: (row) => row.name },
  { id: "tier", title: "Tier", of: (row) => row.tier, classes: "wide-only" },
  { id: "free", title: "Free", of: count("free"), classes: "figure", descends: true },
  { id: "total", title: "Total", of: count("total"), classes: "figure", descends: true },
  { title: "States", classes: "wide-only" },
  {
    id: "findings",
    title: "Notes",
    of: (row) => row.node.findings.length * 100 + row.remarks.length,
    classes: "wide-only",
    descends: true,
  },
];

function heading(column, sorted, descending) {
  if (!column.id) return [column.title, column.classes];
  const active = column === sorted;
  const onclick = () =>
    setParams({ sort: ((active ? !descending : column.descends) ? "-" : "") + column.id });
  const props = {
    scope: "col",
    class: column.classes,
    "aria-sort": active && (descending ? "descending" : "ascending"),
  };
  return h("th", props, h("button", { type: "button", onclick }, column.title));
}

const breakable = (name) => name.split(/(?=\.)/).map((part, index) => [index > 0 && h("wbr"), part]);

function line({ key, node, type, name, tier, remarks, findings }) {
  const finding = ({ severity, code }) => h("span.state", icon(severity), capital(words(code)));
  return h(
    "tr",
    { key },
    h("th.name", { scope: "row" }, h("a", { href: nodeLink(node.source, node.node) }, breakable(node.node))),
    h("td.name.muted.wide-only", node.source),
    h("td", name.replace(" GB", "\u00a0GB") || "–"),
    h("td.muted.wide-only", tier),
    type && freeText(type) === "?" ? h("td.figure.zero", "?") : countCell(type?.free, "strong"),
    countCell(type?.total),
    h("td.bar-cell.wide-only", type && stateBar(type, { thin: true })),
    h("td.small.wide-only", h("div.row", findings.map(finding), h("span.muted", remarks.join(", ")))),
  );
}

function pager(page, total) {
  const turn = (text, to, disabled) =>
    h("button.button.little", { type: "button", disabled, onclick: () => setParams({ page: to > 1 ? to : "" }) }, text);
  const last = Math.min(total, page * PAGE);
  const range = `${number((page - 1) * PAGE + 1)}–${number(last)} of ${number(total)}`;
  return h(
    "footer.spread",
    range,
    h("span.row", turn("Previous", page - 1, page === 1), turn("Next", page + 1, last === total)),
  );
}

export function nodeTable(rows, { sort = "node", page }) {
  const descending = sort.startsWith("-");
  const column = COLUMNS.find(({ id }) => id === sort.replace(/^-/, "")) ?? COLUMNS[0];
  // Few distinct values are ranked once; comparing 5,000 rows by collation on every change would be slow.
  const values = [...new Set(rows.map(column.of))];
  if (column.id !== "node") values.sort(column.descends ? (a, b) => a - b : byName);
  const ranks = new Map(values.map((value, rank) => [value, descending ? -rank : rank]));
  const sorted = rows.toSorted((a, b) => ranks.get(column.of(a)) - ranks.get(column.of(b)));
  const shown = Math.max(1, Math.min(Math.ceil(rows.length / PAGE), Number.parseInt(page, 10) || 1));
  const headings = COLUMNS.map((each) => heading(each, column, descending));
  const lines = sorted.slice((shown - 1) * PAGE, shown * PAGE).map(line);
  return [table("Nodes", headings, lines), rows.length > PAGE && pager(shown, rows.length)];
}
