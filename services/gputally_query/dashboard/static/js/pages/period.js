// The stretch of the past that a page shows, as the URL names it.

import { now } from "../core/clock.js";
import { h } from "../core/dom.js";
import { MINUTE, TIME_ZONE } from "../core/format.js";
import { setParams } from "../core/route.js";
import { segments } from "../parts/controls.js";

/** As a question's `version`: the past is asked for again each minute, unless the period is fixed. */
export const minuteVersion = (params) => (params.start && params.end ? 0 : Math.floor(now() / MINUTE));

export function periodOf(params, ranges, usual) {
  const range =
    params.start || params.end ? null : ranges.some(([value]) => value === params.range) ? params.range : usual;
  return { range, query: { start: range ?? params.start, end: (!range && params.end) || "now", timezone: TIME_ZONE } };
}

export const rangeButtons = (ranges, period) =>
  segments("range", "Period", ranges, period.range, { start: "", end: "" });

const instant = (time) => new Date(time).toISOString().replace(".000", "");

export const zoom = (start, end) => setParams({ range: "", start: instant(start), end: instant(end) });

/** Fields for any start and end. They show the period of `answer`, and put UTC in the URL, so a link means the same to all. */
export function periodFields(params, answer) {
  const shown = (name) => Date.parse(params[name]) || Date.parse(answer?.[name]);
  const local = (time) =>
    time ? new Date(time - new Date(time).getTimezoneOffset() * MINUTE).toISOString().slice(0, 16) : "";
  const bound = (name, label) => {
    const onchange = (event) => {
      const typed = new Date(event.target.value);
      // A year that is still being typed reads as 0002, 0020 and 0202.
      if (!(typed.getFullYear() >= 1970 && typed.getFullYear() <= 9999)) return;
      const other = name === "start" ? "end" : "start";
      setParams(
        { range: "", [other]: shown(other) ? instant(shown(other)) : "", [name]: instant(typed) },
        { replace: true },
      );
    };
    return h("input", { type: "datetime-local", name, "aria-label": label, value: local(shown(name)), onchange });
  };
  return h("div.period", bound("start", "From"), h("span.muted.wide-only", "to"), bound("end", "To"));
}
