// Form controls. Those that take a parameter's name keep their value in the URL.

import { h } from "../core/dom.js";
import { byName, capital, number } from "../core/format.js";
import { currentRoute, setParams } from "../core/route.js";
import { kindsAmong, kindTitle, modelName } from "../core/units.js";
import { KINDS, TIERS } from "../vocabulary.js";
import { labelOf } from "./field-names.js";

const param = (name) => currentRoute().params[name] ?? "";

/** `options` are `[value, text]`. A value from a shared URL is offered even if the site no longer has it. */
export function select(name, options, { label, filter = false, value = param(name), clears = {} } = {}) {
  const known = !value || options.some(([option]) => option === value);
  const props = {
    key: name,
    name,
    value,
    "aria-label": label,
    class: filter && value ? "chosen" : "",
    onchange: (event) => setParams({ ...clears, [name]: event.target.value }),
  };
  const all = known ? options : [...options, [value, value]];
  return h(
    "select",
    props,
    all.map(([option, text]) => h("option", { key: option, value: option }, text)),
  );
}

const typing = new Map();

/** Writes to the URL after a pause, so that half a word is not asked about. */
export function input(name, { pause = 300, ...props } = {}) {
  const { page } = currentRoute();
  const write = (event, wait) => {
    const value = event.target.value.trim();
    clearTimeout(typing.get(name));
    const commit = () =>
      currentRoute().page === page && value !== param(name) && setParams({ [name]: value }, { replace: true });
    if (wait) typing.set(name, setTimeout(commit, wait));
    else commit();
  };
  const handlers = { oninput: (event) => write(event, pause), onchange: (event) => write(event, 0) };
  return h("input", {
    key: name,
    name,
    value: param(name),
    autocomplete: "off",
    spellcheck: "false",
    ...handlers,
    ...props,
  });
}

export function checkbox(name, more = "") {
  const onchange = (event) => setParams({ [name]: event.target.checked ? "true" : "" });
  const box = h("input", { type: "checkbox", name, checked: param(name) === "true", onchange });
  return h("label.check.full", box, labelOf(name) + more);
}

export function field(label, control, { hint, full = false } = {}) {
  return h(
    "label.field",
    { key: label, class: full ? "full" : "" },
    h("span", label),
    control,
    hint && h("small", hint),
  );
}

/**
 * A request's field, under the label by which messages name it. Numbers are typed as text too: a number field gives
 * "" for what it cannot read, which would ask about the default instead of showing an error.
 */
export function textField(name, { hint, full, ...props } = {}) {
  return field(labelOf(name), input(name, props), { hint, full });
}

export function segments(name, label, options, chosen, clears = {}) {
  const segment = ([value, text]) => {
    const onclick = () => setParams({ ...clears, [name]: value });
    return h("button", { type: "button", "aria-pressed": String(value === chosen), onclick }, text);
  };
  return h("div.segments", { key: name, role: "group", "aria-label": label }, options.map(segment));
}

/** The URL's choice if it is one of `options`, else the first of them. */
export const chosen = (name, options) => (options.find(([value]) => value === param(name)) ?? options[0])[0];

/** A form's further fields, open from the start if the URL sets one of them. */
export function moreFields(summary, names, ...fields) {
  const mounted = (element) => (element.open = names.some(param));
  return h("details", { key: summary, mounted }, h("summary", summary), h("div.fields", fields));
}

export const distinct = (values) => [...new Set(values)].sort(byName);

export function filter(name, everything, options) {
  return select(name, [["", everything], ...options], { label: capital(name), filter: true });
}

/** Filters among `source`, `model`, `kind` and `tier`, offering what the site has. */
export function siteFilters(site, names) {
  const tiers = distinct([...TIERS, ...site.groups.flatMap((group) => group.tier ?? [])]);
  const options = {
    source: site.sources.map(({ name }) => [name, name]),
    model: distinct(site.groups.map((group) => group.model)).map((model) => [model, modelName(model)]),
    kind: kindsAmong([...KINDS, ...site.groups.map((group) => group.kind)]).map((kind) => [kind, kindTitle(kind)]),
    tier: tiers.map((tier) => [tier, capital(tier)]),
  };
  return names.map((name) => filter(name, `All ${name}s`, options[name]));
}

export function clearFilters(names) {
  const onclick = () => setParams(Object.fromEntries(names.map((name) => [name, ""])));
  return h("button.button", { type: "button", onclick }, "Clear filters");
}

/** The foot of a list that comes in pages, by `after` and `next`. Nothing if it has only one. */
export function pager(shown, total, next) {
  const turn = (text, after, disabled) => {
    const onclick = () => {
      setParams({ after });
      scrollTo(0, 0);
    };
    return h("button.button.little", { type: "button", disabled, onclick }, text);
  };
  const buttons = h("span.row", turn("First", "", !param("after")), turn("Next", next, !next));
  return (next || param("after")) && h("footer.spread", `${number(shown)} of ${number(total)}`, buttons);
}
