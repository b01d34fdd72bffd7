// The frames that pages are made of, and what they show in place of an answer.

import { apiUrl } from "../core/api.js";
import { h } from "../core/dom.js";
import { capital, number } from "../core/format.js";
import { withLabels } from "./field-names.js";
import { icon } from "./icons.js";

export function pageHead(title, summary, ...controls) {
  return h("div.page-head", h("div", h("h1", title), summary && h("p", summary)), controls);
}

export function card({ title, note, actions, key = title }, ...content) {
  return h(
    "section.card",
    { key },
    title && h("header", h("div", h("h2", title), note && h("p", note)), actions),
    content,
  );
}

export function notice(title, advice, action) {
  return h("div.notice", h("strong", title), advice && h("p", advice), action);
}

export const loading = () => h("div.notice.loading", { role: "status" }, h("p", "Loading…"));

export function failure(title, error) {
  const again = error.isFinal ? "" : " This page keeps trying.";
  const message = withLabels(error.message).replace(/[^.?!]$/, "$&.");
  return h("div.notice.error", { role: "alert" }, h("strong", title), h("p", prose(message), again));
}

/**
 * Shows what `ask` gave: the answer through `show`, or why there is none. While it is outdated, what was last drawn
 * stays so that the page does not jump, but it is dimmed and cannot be used.
 */
export function answer({ data, error, outdated, drawn }, failed, show) {
  if (error) drawn.view = null;
  else if (data) drawn.view = show(data);
  const dimmed = outdated && Boolean(drawn.view);
  const props = { class: dimmed ? "outdated" : "", inert: dimmed, "aria-busy": String(outdated) };
  return h("div", props, error ? failure(failed, error) : (drawn.view ?? loading()));
}

/** The services write commands between backticks. */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

export function notes(texts) {
  return (
    texts.length > 0 &&
    h(
      "ul.notes",
      texts.map((text) => h("li", icon("info"), h("span.name", prose(withLabels(text))))),
    )
  );
}

/** Pairs of a name and a value; a pair whose value is missing is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function figures(...items) {
  const figure = ([name, value, note]) => h("div", h("dt", name), h("dd.value", value), note && h("dd", note));
  return h("dl.figures", items.filter(Boolean).map(figure));
}

/** A heading is a string, a view of a `th`, or `[title, classes]`. */
export function table(label, headings, rows) {
  const heading = (item) => {
    const [title, classes] = [item].flat();
    return item.isView ? item : h("th", { scope: "col", class: classes }, title);
  };
  const head = h("thead", h("tr", headings.filter(Boolean).map(heading)));
  return h("div.scroller", h("table", { "aria-label": label }, head, h("tbody", rows)));
}

export function countCell(count, classes = "") {
  return h("td.figure", { class: count ? classes : `${classes} zero` }, count ? number(count) : "–");
}

export function statusTag(status) {
  return h("span.tag", { class: { fresh: "good", degraded: "warning", stale: "error" }[status] }, capital(status));
}

export function csvLink(path, query, what) {
  const props = {
    href: apiUrl(path, { ...query, format: "csv" }),
    download: "",
    "aria-label": `Download ${what} as CSV`,
  };
  return h("a.button.little", props, icon("download"), "CSV");
}
