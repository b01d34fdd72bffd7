// Jobs: who holds GPUs, who waits, and why.

import { apiPath, apiUrl } from "../core/api.js";
import { ask } from "../core/ask.js";
import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { dateTime, duration, list, number, percent, plural, sum } from "../core/format.js";
import { link, nodeLink, setParams } from "../core/route.js";
import { modelName } from "../core/units.js";
import { chosen, clearFilters, input, pager, segments, siteFilters } from "../parts/controls.js";
import { MOST_NODES, showFit } from "../parts/fit-answer.js";
import { answer, card, notice, pageHead, table } from "../parts/layout.js";

const FILTERS = ["search", "source", "model", "user", "project", "state", "after"];
const STATES = [
  ["", "All"],
  ["waiting", "Waiting"],
  ["running", "Running"],
  ["idle", "Idle"],
];
const PAGE = 100;
const GAP_MS = 2000;
const MOST_NODE_LINKS = 2;

const isOpen = (job, params) => job.job === params.why && job.source === params.in;
const age = (time) => duration(now() - Date.parse(time));

function explanation(params, site, reason) {
  const url = apiUrl(apiPath("jobs", params.in || "-", params.why), { limit: MOST_NODES });
  const why = ask("why", url, { version: site.version, gap: GAP_MS });
  const failed = why.error?.isFinal && site.sources.length ? "This job is not waiting" : "There is no answer";
  return [
    answer(why, failed, (fit) => showFit(fit, { submitted: true })),
    reason && h("footer.name", `The scheduler says: ${reason}`),
  ];
}

function stateCell(job) {
  const idle = Boolean(job.idle_since);
  const state = idle ? "Idle" : job.state === "waiting" ? "Waiting" : job.backfill ? "Backfill" : "Running";
  const since = job.idle_since ?? job.since;
  return h(
    "td.nowrap",
    h("span.tag", { class: { Idle: "warning", Waiting: "info" }[state] }, state),
    since && h("time.muted.small", { datetime: since, title: `Since ${dateTime(since)}` }, ` for ${age(since)}`),
  );
}

function lastCell(job, params) {
  if (job.state === "waiting") {
    const open = isOpen(job, params);
    const onclick = () => setParams({ why: !open && job.job, in: !open && job.source, after: params.after });
    const props = { type: "button", onclick, "aria-expanded": String(open), "aria-label": `Why does ${job.job} wait?` };
    return h("td", h("button.button.little", props, open ? "Close" : "Why?"));
  }
  const shown = job.nodes.slice(0, MOST_NODE_LINKS);
  return h(
    "td.name",
    shown.map((node, index) => [index > 0 && ", ", h("a", { href: nodeLink(job.source, node) }, node)]),
    job.nodes.length > shown.length && h("span.muted", ` and ${job.nodes.length - shown.length} more`),
  );
}

function jobRows(job, params, site, { use, open }) {
  const key = JSON.stringify([job.source, job.state, job.job]);
  const only = (name) => {
    const value = job[name];
    const href = link("jobs", { ...params, [name]: value, after: "", why: "", in: "" });
    return h("td.who", { "data-label": value && name }, value ? h("a", { href }, value) : h("span.zero.wide-only", "–"));
  };
  const models = job.model ? job.model.split(",").map(modelName).join(job.state === "waiting" ? " or " : ", ") : "";
  const measured = job.utilisation !== null;
  return [
    h(
      "tr",
      { key },
      h("th.name", { scope: "row" }, job.job, site.sources.length > 1 && h("div.muted.small", job.source)),
      stateCell(job),
      h(
        "td",
        h("b", number(job.gpus)),
        " ",
        models || h("span.muted", "of any model"),
        job.copies > 1 && h("span.muted.small.nowrap", ` in ${number(job.copies)} copies`),
      ),
      use && h("td.figure", { "data-label": measured && "use" }, measured && percent(job.utilisation)),
      only("user"),
      only("project"),
      lastCell(job, params),
    ),
    open &&
      h(
        "tr.explained",
        { key: "why" },
        h("td", { colspan: use ? 7 : 6 }, h("div.card", explanation(params, site, job.reason))),
      ),
  ];
}

function nothing(params, unknown, site) {
  if (!site.sources.length) return notice("No source has reported yet");
  if (FILTERS.some((name) => params[name])) return notice("No job matches", null, clearFilters(FILTERS));
  return notice(unknown.length ? "No job is known" : "No job holds or waits for a GPU");
}

function show({ jobs, total, next, unknown_sources: unknown, unmeasured_sources: unmeasured }, params, site) {
  const use = jobs.some((job) => job.utilisation !== null);
  const opened = jobs.find((job) => job.state === "waiting" && isOpen(job, params));
  const headings = ["Job", "State", "GPUs", use && ["Use", "figure"], "User", "Project", "Nodes or reason"];
  const rows = jobs.map((job) => jobRows(job, params, site, { use, open: job === opened }));
  return [
    jobs.length ? h("div.holders.jobs", table("Jobs", headings, rows)) : nothing(params, unknown, site),
    unknown.length > 0 && h("footer.name", `This list may lack jobs of ${list(unknown)}.`),
    unmeasured.length > 0 &&
      h("footer.name", `Nothing measures the use of GPUs in ${list(unmeasured)}, so idle jobs there are not known.`),
    jobs.length > 0 && pager(jobs.length, total, next),
  ];
}

function summary(site, state) {
  if (state === "idle") return "Jobs that hold GPUs and do not use them.";
  if (state === "running") return "Jobs that hold GPUs.";
  const waiting = sum(site.waiting, (group) => group.jobs);
  if (!waiting) return "Who holds GPUs, and who waits for them.";
  const gpus = sum(site.waiting, (group) => group.gpus);
  return `${plural(waiting, "job waits", "jobs wait")} for ${plural(gpus, "GPU")}.`;
}

export function jobsPage({ params }, site) {
  const { search, source, model, user, project, after } = params;
  const state = chosen("state", STATES);
  const url = apiUrl("v1/jobs", { search, source, model, user, project, state, after, limit: PAGE });
  const jobs = ask("jobs", url, { version: site.version, gap: GAP_MS });
  const chip = (name) =>
    params[name] &&
    h(
      "button.button.chosen",
      { key: name, type: "button", title: "Remove this filter", onclick: () => setParams({ [name]: "" }) },
      h("span", `${name} ${params[name]}`),
      "×",
    );
  const filters = h(
    "div.filters",
    input("search", { type: "search", placeholder: "Job, user, project or node", "aria-label": "Search" }),
    siteFilters(site, ["source", "model"]),
    ["user", "project"].map(chip),
    segments("state", "State", STATES, state),
  );
  // A shared link may name a job that is on another page of the list, or that has started since.
  const apart = params.why && jobs.data && !jobs.data.jobs.some((job) => job.state === "waiting" && isOpen(job, params));
  const close = h("button.button.little", { type: "button", onclick: () => setParams({ why: "", in: "" }) }, "Close");
  return [
    pageHead("Jobs", summary(site, state), filters),
    apart && card({ key: "why", title: h("span.name", params.why), actions: close }, explanation(params, site)),
    card(
      { key: "jobs" },
      answer(jobs, "The jobs could not be loaded", (page) => show(page, params, site)),
    ),
  ];
}
