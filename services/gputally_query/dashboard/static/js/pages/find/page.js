// Find GPUs: whether a job can start now, where or why not, and when it usually can.

import { apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { now } from "../../core/clock.js";
import { h } from "../../core/dom.js";
import { dateTime, MINUTE, percent, TIME_ZONE } from "../../core/format.js";
import { chosen, segments } from "../../parts/controls.js";
import { MOST_NODES, showFit } from "../../parts/fit-answer.js";
import { heatGrid, heatKey } from "../../parts/heat-grid.js";
import { answer, card, notes, pageHead } from "../../parts/layout.js";
import { shapeForm, shapeOf } from "./form.js";
import { jobFileCard } from "./job-file.js";
import { dropTarget, ownFile } from "./own-file.js";

const VIEWS = [
  ["", "Describe a job"],
  ["file", "Check a job file"],
];
/** How long an answer may stand undimmed after the site has changed. */
const PATIENCE_MS = 3000;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const EDGES = Array.from({ length: 25 }, (_, hour) => hour);
const oClock = (hour) => `${String(hour).padStart(2, "0")}:00`;

function showUsual(history) {
  if (history.share === null) return h("p.body.muted", history.summary);
  const row = (shares, day) => ({
    key: day,
    label: WEEKDAYS[day],
    shares,
    summary: history.by_weekday[day] === null ? "" : percent(history.by_weekday[day]),
    describe: (hour) => [
      h("p.muted", `${WEEKDAYS[day]} ${oClock(hour)} – ${oClock(hour + 1)}`),
      h("b", shares[hour] === null ? "No data" : `Free ${percent(shares[hour])} of the time`),
    ],
  });
  const ticks = (width) =>
    EDGES.filter((hour) => hour % (width < 500 ? 6 : 3) === 0).map((hour) => [hour, oClock(hour)]);
  const grid = heatGrid({
    name: "week",
    tone: "free",
    height: 16,
    seams: true,
    edges: EDGES,
    ticks,
    rows: history.by_weekday_and_hour.map(row),
  });
  const last = history.last_available && h("span.muted.small", `Last seen free ${dateTime(history.last_available)}`);
  return [
    h("div.body.stack.tight", h("p", history.summary), grid, h("div.spread", heatKey("free", "Never", "Always"), last)),
    h("footer", notes([...history.notes, ...history.caveats])),
  ];
}

function usualCard({ gpus, model, min_gpu_memory, kind, profile, vendor, project }, source) {
  const url = apiUrl("v1/history/shape", {
    gpus,
    model,
    min_gpu_memory,
    kind,
    profile,
    vendor,
    project,
    source,
    timezone: TIME_ZONE,
  });
  const title = "When such GPUs are usually free";
  // A waiting job's link may name several models, and history answers for one.
  if (model?.includes(",")) return card({ title }, h("p.body.muted", "Choose one model to see this."));
  const history = ask("usual", url, { version: Math.floor(now() / (5 * MINUTE)) });
  return card({ title }, answer(history, "The history could not be loaded", showUsual));
}

function described(site, params) {
  const shape = shapeOf(params);
  const { source, copies, namespace } = params;
  const fit = ask("fit", apiUrl("v1/fit", { ...shape, source, copies, namespace, limit: MOST_NODES }), {
    version: site.version,
    patience: PATIENCE_MS,
  });
  const refused = fit.error?.isFinal;
  const show = (data) => showFit(data, { whole: Number(copies) > 1, form: true, namespace });
  const results = h(
    "div.stack",
    card({ key: "fit" }, answer(fit, refused ? "Check the form" : "There is no answer", show)),
    !refused && [usualCard(shape, source), jobFileCard(site, params, shape, fit)],
  );
  return h("div.with-form", { key: "described" }, shapeForm(site, params), results);
}

export function findPage({ params }, site) {
  const view = chosen("view", VIEWS);
  const summary = view
    ? "See whether your job would start now, before you submit it."
    : "Enter what a job needs on one node. The answer updates by itself.";
  return h(
    "div.stack",
    dropTarget,
    pageHead("Find GPUs", summary, h("div.filters", segments("view", "How to ask", VIEWS, view))),
    view ? ownFile(site, params) : described(site, params),
  );
}
