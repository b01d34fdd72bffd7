// What the period cost. Money can be added across kinds of GPU, so these cards cover all of them.

import { apiUrl } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { capital, decimal, list, plural } from "../../core/format.js";
import { kindTitle } from "../../core/units.js";
import { icon } from "../../parts/icons.js";
import { answer, card, figures, table } from "../../parts/layout.js";

const NOT_HELD = { idle: "Free or reserved", stranded: "Stranded", unavailable: "Unavailable", unknown: "No data" };

function moneyFormat({ currency, decimals }) {
  const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const format = new Intl.NumberFormat("en", { style: "currency", currency, ...digits });
  return (amount) => (amount === null ? "Unpriced" : format.format(amount));
}

function unpriced(line) {
  const part = ([kind, hours]) => `${decimal(hours)} h${kind === "whole" ? "" : ` of ${kindTitle(kind)}`}`;
  const parts = Object.entries(line.unpriced_hours).map(part);
  return parts.length > 0 && `${list(parts, 4)} unpriced`;
}

function totalsCard(costs, query) {
  const { held } = costs;
  const money = moneyFormat(costs);
  const href = apiUrl("v1/cost", { ...query, format: "focus" });
  const actions = h("a.button.little", { href, download: true, "aria-label": "Download cost as FOCUS" }, icon("download"), "FOCUS");
  return card(
    { title: "Cost", note: "Of all kinds of GPU. Hours with no rate are unpriced, and the cost leaves them out.", actions },
    figures(
      ["Held by jobs", Object.keys(held.hours).length ? money(held.cost) : "–", unpriced(held)],
      held.idle_cost !== null && ["Of that, held but idle", money(held.idle_cost), "Where use was measured"],
      ...costs.not_held.map((line) => [NOT_HELD[line.name] ?? capital(line.name), money(line.cost), unpriced(line)]),
    ),
  );
}

function splitCard(by, costs, query) {
  const money = moneyFormat(costs);
  const measured = costs.held.idle_cost !== null;
  const nameOf = ({ name, others }) => {
    if (!name) return h("span.muted", others ? plural(others, `other ${by}`) : `Unknown ${by}`);
    if (by === "model" || name === "(hidden)") return name;
    return h("a", { href: apiUrl("v1/report", { ...query, [by]: name, format: "html" }), target: "_blank" }, name);
  };
  const row = (name, line) =>
    h(
      "tr",
      h("th.name", { scope: "row" }, name, unpriced(line) && h("div.muted.small", unpriced(line))),
      measured && h("td.figure.muted", line.idle_cost === null ? "–" : money(line.idle_cost)),
      h("td.figure", line === costs.held ? h("b", money(line.cost)) : money(line.cost)),
    );
  const title = `Cost by ${by}`;
  return card(
    { title, note: by !== "model" && "A name opens its statement." },
    table(
      title,
      [capital(by), measured && ["Held but idle", "figure"], ["Cost", "figure"]],
      [...costs[`by_${by}`].map((line) => row(nameOf(line), line)), row(h("b", "Total"), costs.held)],
    ),
  );
}

export function costCards(asked, query) {
  return answer(asked, "The cost could not be loaded", (costs) =>
    h(
      "div.stack.costs",
      totalsCard(costs, query),
      costs.by_model.length > 0 &&
        h(
          "div.cost-tables",
          ["project", "user", "model"].map((by) => splitCard(by, costs, query)),
        ),
    ),
  );
}
