// Where an axis has its ticks, and what they say.

import { DAY, HOUR, MINUTE } from "../core/format.js";

const format = (options) => new Intl.DateTimeFormat("en-GB", options).format;
const clock = format({ hour: "2-digit", minute: "2-digit" });
const weekday = format({ weekday: "short", day: "numeric" });
const date = format({ day: "numeric", month: "short" });
const month = format({ month: "short", year: "numeric" });

const times = (unit, counts) => counts.map((count) => count * unit);
const STEPS = [
  ...times(MINUTE, [1, 5, 15, 30]),
  ...times(HOUR, [1, 3, 6, 12]),
  ...times(DAY, [1, 2, 7, 14, 31, 92, 366, 1830]),
];
const LABEL_WIDTH = 76;

/** `[time, label]` at round local times. The calendar does the counting, since a day is not always 24 hours. */
export function timeTicks(start, end, width) {
  const step = STEPS.find((candidate) => ((end - start) / candidate) * LABEL_WIDTH <= width) ?? STEPS.at(-1);
  const first = new Date(start);
  const [y, m, d] = [first.getFullYear(), first.getMonth(), first.getDate()];
  const nth = (n) => {
    if (step >= 31 * DAY) return new Date(y, n * Math.round(step / (30.5 * DAY)), 1);
    return step >= DAY ? new Date(y, m, d + (n * step) / DAY) : new Date(y, m, d, 0, (n * step) / MINUTE);
  };
  const label = (tick) => {
    if (step >= 31 * DAY) return month(tick);
    if (tick.getHours() || tick.getMinutes()) return clock(tick);
    return step === DAY ? weekday(tick) : date(tick);
  };
  const ticks = [];
  for (let n = 0; nth(n) <= end; n += 1) if (nth(n) >= start) ticks.push([nth(n).getTime(), label(nth(n))]);
  return ticks;
}

/** Whole numbers from zero to `most`. */
export function valueTicks(most, count) {
  const rough = Math.max(1, most / count);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = times(power, [1, 2, 5, 10]).find((candidate) => candidate >= rough);
  return Array.from({ length: Math.floor(most / step + 1e-6) + 1 }, (_, index) => index * step);
}

/** The edges of an answer's steps: one more than there are steps. */
export const stepEdges = (answer) => [...answer.times, answer.end].map((time) => Date.parse(time));
