// The stretch of the past that a page shows, as the URL names it.

import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { MINUTE, TIME_ZONE } from "../core/format.js";
import { currentRoute, setParams } from "../core/route.js";
import { segments } from "./controls.js";

export const LAST_MONTH = "last-month";
const TYPING_PAUSE_MS = 1200;

/** As a question's `version`: the past is asked for again each minute, unless the period is fixed. */
export const minuteVersion = (params) =>
  (params.start && params.end) || params.range === LAST_MONTH ? 0 : Math.floor(now() / MINUTE);

/** As a date field takes it, in the browser's time zone. */
const localText = (time) =>
  time ? new Date(time - new Date(time).getTimezoneOffset() * MINUTE).toISOString().slice(0, 16) : "";

function monthsAgo(count) {
  const today = new Date(now());
  return localText(new Date(today.getFullYear(), today.getMonth() - count, 15).getTime()).slice(0, 7);
}

export function periodOf(params, ranges, usual) {
  const range =
    params.start || params.end ? null : ranges.some(([value]) => value === params.range) ? params.range : usual;
  const [start, end] = range === LAST_MONTH ? [monthsAgo(1), monthsAgo(0)] : [range ?? params.start, params.end];
  return { range, query: { start, end: end || "now", timezone: TIME_ZONE } };
}

export const rangeButtons = (ranges, period) =>
  segments("range", "Period", ranges, period.range, { start: "", end: "" });

const instant = (time) => new Date(time).toISOString().replace(".000", "");

export const zoom = (start, end) => setParams({ range: "", start: instant(start), end: instant(end) });

/** The server takes a date or a month as local, where `Date.parse` would take it as UTC. */
const parseTime = (text = "") =>
  /^\d{4}-\d\d/.test(text) ? Date.parse(/^\d{4}-\d\d(-\d\d)?$/.test(text) ? `${text}T00:00` : text) : NaN;

let typing;

/**
 * Fields for any start and end. They put UTC in the URL, so a link means the same to all. Each key that is typed makes
 * another valid date, so they apply after a pause, on Enter, or when the focus leaves both.
 */
export function periodFields(period, answer) {
  const shown = (name) => parseTime(period.query[name]) || Date.parse(answer?.[name]);
  const apply = (group, finished) => {
    clearTimeout(typing);
    const fields = [...group.querySelectorAll("input")];
    const kept = ({ name, value }) => value === localText(shown(name));
    const [start, end] = fields.map((field) => (kept(field) ? shown(field.name) : Date.parse(field.value)));
    // A year that is still being typed reads as 0002, 0020 and 0202.
    const whole = [start, end].every((time) => time >= 0 && new Date(time).getFullYear() <= 9999);
    if (whole && !fields.every(kept) && (finished || start < end)) zoom(start, end);
  };
  const handlers = {
    oninput({ currentTarget: group }) {
      const view = JSON.stringify(currentRoute());
      clearTimeout(typing);
      typing = setTimeout(() => view === JSON.stringify(currentRoute()) && apply(group, false), TYPING_PAUSE_MS);
    },
    onkeydown: (event) => event.key === "Enter" && apply(event.currentTarget, true),
    onfocusout({ currentTarget: group, relatedTarget }) {
      if (!group.contains(relatedTarget) && document.hasFocus()) apply(group, true);
    },
  };
  const bound = (name, label) =>
    h("input", { type: "datetime-local", name, "aria-label": label, value: localText(shown(name)) });
  return h("div.period", handlers, bound("start", "From"), h("span.muted.wide-only", "to"), bound("end", "To"));
}
