// The seven states, drawn the same way on every page.

import { h } from "../core/dom.js";
import { capital, number, words } from "../core/format.js";
import { drawnState, reasonText, STATES } from "../core/units.js";
import { STATE_MEANINGS } from "../vocabulary.js";

export const swatch = (state, faint) => h("i.swatch", { class: `s-${drawnState(state)}${faint ? " faint" : ""}` });
export const stateName = (state) => h("span.state", swatch(state), capital(words(state)));

const present = (counts) => STATES.filter((state) => counts[state] > 0);

export function statesInWords(counts, format = number) {
  return present(counts)
    .map((state) => `${format(counts[state])} ${state}`)
    .join(", ");
}

/** Every count gets a visible part, unless its share is under `least`. */
export function stateBar(counts, { thin = false, format = number, least = 0 } = {}) {
  const total = STATES.reduce((sum, state) => sum + (counts[state] ?? 0), 0);
  const part = (state) => {
    const title = `${format(counts[state])} ${state}. ${STATE_MEANINGS[state]}`;
    return h("i", { key: state, class: `s-${state}`, title, vars: { share: (100 * counts[state]) / total } });
  };
  const props = { class: thin ? "thin" : "", role: "img", "aria-label": statesInWords(counts, format) };
  return h(
    "div.bar",
    props,
    present(counts)
      .filter((state) => counts[state] >= least * total)
      .map(part),
  );
}

function reasonsInWords(reasons = {}) {
  const entries = Object.entries(reasons);
  const each = entries.map(([reason, count]) => (entries.length > 1 ? `${number(count)} ` : "") + reasonText(reason));
  return entries.length > 0 && ` (${each.join(", ")})`;
}

export function stateCounts(counts, { without } = {}) {
  const count = (state) => {
    const reasons = state === "unavailable" && reasonsInWords(counts.reasons);
    return h("li", { key: state }, swatch(state), h("span", h("b", number(counts[state])), ` ${state}`, reasons));
  };
  return h(
    "ul.counts",
    present(counts)
      .filter((state) => state !== without)
      .map(count),
  );
}

export const stateKey = () =>
  h(
    "ul.counts",
    STATES.map((state) => h("li", { title: STATE_MEANINGS[state] }, stateName(state))),
  );

export function legend() {
  const entry = (state) => h("div", h("dt", stateName(state)), h("dd", STATE_MEANINGS[state]));
  return h("dl.legend", { key: "legend", "aria-label": "What the states mean" }, STATES.map(entry));
}
