// How much users and projects used the GPUs that they held. It is shown only where something measured that.

import { h } from "../../core/dom.js";
import { capital, decimal, hours, percent } from "../../core/format.js";
import { answer, card, figures, table } from "../../parts/layout.js";

function holdersCard(by, lines) {
  const line = ({ name, measured_hours: measured, mean_percent: mean, idle_hours: idle }) =>
    h(
      "tr",
      { key: name ?? "" },
      h("th.name", { scope: "row", class: name ? "" : "muted" }, name || `Unknown ${by}`),
      h("td.figure.muted", hours(measured)),
      h("td.figure", percent(mean / 100)),
      h("td.figure", { class: idle ? "" : "zero" }, idle ? hours(idle) : "–"),
    );
  const title = `Held but idle, by ${by}`;
  const headings = [capital(by), ["Measured", "figure"], ["Average use", "figure"], ["Idle", "figure"]];
  return card({ title, note: "In GPU-hours, the most idle first" }, table(title, headings, lines.map(line)));
}

export function utilisationCards(asked) {
  return answer(asked, "The measured use could not be loaded", (uses) => {
    const [total] = uses.totals;
    const { held_hours: held, measured_hours: measured, idle_hours: idle } = total;
    return h(
      "div.stack",
      card(
        { title: "Use of held GPUs", note: "Time that was not measured is never counted as idle." },
        figures(
          ["Average use", percent(total.mean_percent / 100), "Of measured hours"],
          ["Held but idle", percent(idle / measured), `${decimal(idle)} GPU-hours`],
          ["Measured", percent(measured / held), `${decimal(measured)} of ${decimal(held)} held GPU-hours`],
        ),
      ),
      h("div.halves", holdersCard("project", uses.by_project), holdersCard("user", uses.by_user)),
    );
  });
}
