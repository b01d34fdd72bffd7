// The form for what a job needs. Its fields are the parameters of /v1/fit, and live in the URL.

import { h } from "../../core/dom.js";
import { capital } from "../../core/format.js";
import { link } from "../../core/route.js";
import { kindsAmong, kindTitle, modelName } from "../../core/units.js";
import { checkbox, distinct, field, moreFields, select, textField } from "../../parts/controls.js";
import { labelOf } from "../../parts/field-names.js";

const RARER = [
  "project",
  "toleration",
  "priority",
  "backfill",
  "vendor",
  "machine_type",
  "resource",
  "min_capability",
  "disk",
];
const FIELDS = ["gpus", "model", "min_gpu_memory", "kind", "profile", "cpu", "memory", ...RARER];

const vendorName = (vendor) => (["nvidia", "amd"].includes(vendor) ? vendor.toUpperCase() : capital(vendor));

export function shapeOf(params) {
  const given = Object.fromEntries(FIELDS.filter((name) => params[name]).map((name) => [name, params[name]]));
  return { gpus: "1", ...given, toleration: (params.toleration ?? "").split(/[\s,]+/).filter(Boolean) };
}

export function shapeForm(site, params) {
  const kind = params.kind || "whole";
  const ofKind = site.groups.filter((group) => group.kind === kind);
  const options = (any, values, name = String) => [
    ["", any],
    ...distinct(values.filter(Boolean).map(String)).map((value) => [value, name(value)]),
  ];
  const choice = (name, property, text, look) => {
    const values = ofKind.map((group) => group[property]);
    return field(labelOf(name), select(name, options("Any", values, text)), look);
  };
  const kinds = kindsAmong(["whole", kind, ...site.groups.map((group) => group.kind)]);
  const kindChoice = select(
    "kind",
    kinds.map((each) => [each, kindTitle(each)]),
    { value: kind, clears: { profile: "", model: "", min_gpu_memory: "" } },
  );
  const sources = site.sources.map((source) => source.name);
  const usual = h(
    "div.fields",
    textField("gpus", { placeholder: "1", inputmode: "numeric" }),
    field(labelOf("kind"), kindChoice),
    choice("model", "model", modelName),
    choice("min_gpu_memory", "memory_gb", (size) => `${size} GB or more`),
    (kind === "partition" || params.profile) && choice("profile", "profile", String, { full: true }),
    textField("cpu", { placeholder: "such as 8" }),
    textField("memory", { placeholder: "such as 64GB" }),
    textField("copies", { placeholder: "1", inputmode: "numeric" }),
    textField("namespace", { placeholder: "for its quota" }),
    field(labelOf("source"), select("source", options("Any source", sources)), { full: true }),
  );
  const rarer = moreFields(
    "Project, tolerations and more",
    RARER,
    textField("project", { full: true, hint: "Also counts the machines that are reserved for this project" }),
    textField("toleration", {
      placeholder: "team=vision, spot",
      full: true,
      hint: "KEY or KEY=VALUE, separated by commas",
    }),
    textField("priority", { placeholder: "0" }),
    choice("vendor", "vendor", vendorName),
    textField("machine_type"),
    textField("min_capability", { placeholder: "such as 8.0", inputmode: "decimal" }),
    textField("resource", { placeholder: "nvidia.com/gpu" }),
    textField("disk", { placeholder: "such as 100GB" }),
    checkbox("backfill", ", which may be evicted"),
  );
  const reset = Object.keys(params).length > 0 && h("a.small", { href: link("find") }, "Reset");
  const props = { "aria-label": "The job", onsubmit: (event) => event.preventDefault() };
  return h("form.card", props, h("header", h("h2", "The job"), reset), h("div.body.stack", usual, rarer));
}
