// Packing: how fragmented a cluster is, what packing would gain, and the configuration that does it.

import { apiPath, apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { askCapabilities } from "../../core/capabilities.js";
import { h } from "../../core/dom.js";
import { number, plural } from "../../core/format.js";
import { link } from "../../core/route.js";
import { hasExpired } from "../../core/site.js";
import { byKind, byType, typeKey, typeName } from "../../core/units.js";
import { select } from "../../parts/controls.js";
import { answer, card, figures, notes, notice, pageHead, table } from "../../parts/layout.js";
import { configurationCard, packingOptions } from "./configuration.js";

function change(now, packed) {
  return [
    number(now),
    packed !== now && [h("span.muted", " → "), h("span.unseen", "if packed, "), h("b", number(packed))],
  ];
}

function groupCard(group, source) {
  const idle = group.free + group.reserved;
  const line = (size) =>
    h(
      "tr",
      { key: size.gpus },
      h("th.nowrap", { scope: "row" }, number(size.gpus)),
      h("td.figure", change(size.jobs, size.jobs_if_packed)),
      h("td.figure", change(size.unusable, size.unusable_if_packed)),
      h(
        "td.meter-cell",
        h("div.meter", {
          title: "The share of idle GPUs that such jobs cannot use now",
          vars: { share: idle ? Math.min(1, size.unusable / idle) : 0 },
        }),
      ),
    );
  const note = [`${number(idle)} of ${number(group.total)} idle on ${plural(group.nodes, "node")}`];
  const map = h(
    "a.small",
    { href: link("nodes", { source, model: group.model, kind: group.kind, tier: group.tier, sort: "-free" }) },
    "Map",
  );
  const headings = ["GPUs per job", ["Jobs", "figure"], ["Left over", "figure"], h("td")];
  const stranded =
    group.stranded + group.stranded_if_packed > 0 &&
    h("span", "Stranded: ", change(group.stranded, group.stranded_if_packed));
  const foot = h(
    "footer.spread",
    h("span", "Whole nodes free: ", change(group.whole_nodes_free, group.whole_nodes_free_if_packed)),
    stranded,
  );
  return card(
    {
      key: typeKey(group) + group.tier,
      title: [typeName(group), group.tier !== "shared" && h("span.muted", ` ${group.tier}`)],
      note,
      actions: map,
    },
    table(`Fragmentation of ${typeName(group)}`, headings, group.sizes.map(line)),
    foot,
  );
}

function showPreview(preview, site) {
  if (preview.status === "stale" || hasExpired(preview) || site.stale.has(preview.source)) {
    return card(
      {},
      notice("Fragmentation is unknown", `${preview.source} is stale, so it is not known which of its GPUs are idle.`),
    );
  }
  const gain = preview.whole_nodes_free_if_packed - preview.whole_nodes_free;
  const totals = figures(
    ["Whole nodes free now", number(preview.whole_nodes_free), `of ${plural(preview.nodes, "GPU node")}`],
    [
      "Whole nodes free if packed",
      number(preview.whole_nodes_free_if_packed),
      `with the same ${plural(preview.holders_packed, "pod")}`,
    ],
    [
      "Gain",
      gain > 0 ? `+${number(gain)}` : "None",
      gain > 0 ? "for jobs that need a whole node" : "packing would free no more nodes today",
    ],
  );
  const groups = preview.groups.toSorted((a, b) => byKind(a.kind, b.kind) || byType(a, b));
  return h(
    "div.stack",
    card({ key: "totals" }, totals, preview.caveats.length > 0 && h("footer", notes(preview.caveats))),
    preview.groups.length > 0 &&
      h(
        "div",
        h("h2", "Fragmentation"),
        h(
          "p.muted.small",
          "How many jobs of each size fit, and how many idle GPUs are left over. An arrow shows the figure if packed.",
        ),
      ),
    h(
      "div.thirds",
      groups.map((group) => groupCard(group, preview.source)),
    ),
  );
}

export function packingPage({ params }, site) {
  const summary =
    "The default scheduler spreads small jobs until no node can take a large one. A second scheduler can pack them.";
  const capabilities = askCapabilities(site);
  if (!capabilities.data) return [pageHead("Packing", summary), card({}, answer(capabilities, "There is no preview"))];
  const packable = capabilities.data.sources.filter(({ packing }) => packing).map(({ source }) => source);
  const clusters = site.sources.filter(({ name }) => packable.includes(name));
  const source = params.source || clusters.toSorted((a, b) => b.nodes - a.nodes)[0]?.name;
  if (!site.sources.length) return [pageHead("Packing", summary), card({}, notice("No source has reported yet"))];
  if (!source) {
    const map = h("a.button", { href: link("nodes", { sort: "-free" }) }, "See fragmentation on the map");
    return [
      pageHead("Packing", summary),
      card({}, notice("No source can be packed", "gputally has no packing scheduler for these sources.", map)),
    ];
  }
  const url = apiUrl(apiPath("scheduler", source, "preview"), packingOptions(params));
  const preview = ask("preview", url, { version: site.version, gap: 5000 });
  const choice = select(
    "source",
    clusters.map(({ name }) => [name, name]),
    { label: "Cluster", value: source },
  );
  return [
    pageHead("Packing", summary, h("div.filters", choice)),
    preview.error
      ? card({}, answer(preview, "There is no preview"))
      : answer(preview, "", (data) => showPreview(data, site)),
    configurationCard(source, params),
  ];
}
