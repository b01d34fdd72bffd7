// The form for a job's shape. Its fields are the parameters of /v1/fit, and live in the URL.

import { h } from "../core/dom.js";
import { capital } from "../core/format.js";
import { link } from "../core/route.js";
import { KIND_NAMES, modelName } from "../core/units.js";
import { checkbox, distinct, field, input, moreFields, select } from "../parts/controls.js";
import { KINDS } from "../vocabulary.js";

const RARER = ["project", "toleration", "priority", "backfill", "vendor", "machine_type", "resource", "min_capability"];
const FIELDS = ["gpus", "model", "min_gpu_memory", "kind", "profile", "cpu", "memory", ...RARER];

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
  const choice = (name, any, of, text) => select(name, options(any, ofKind.map(of), text));
  const kinds = KINDS.filter(
    (each) => each === "whole" || each === kind || site.groups.some((group) => group.kind === each),
  );
  const kindChoice = select(
    "kind",
    kinds.map((each) => [each, KIND_NAMES[each].title]),
    { value: kind, clears: { profile: "", model: "", min_gpu_memory: "" } },
  );
  const usual = h(
    "div.fields",
    field("How many", input("gpus", { type: "number", min: 1, placeholder: "1", inputmode: "numeric" })),
    field("Kind", kindChoice),
    field(
      "Model",
      choice("model", "Any", (group) => group.model, modelName),
    ),
    field(
      "GPU memory",
      choice(
        "min_gpu_memory",
        "Any",
        (group) => group.memory_gb,
        (size) => `${size} GB or more`,
      ),
    ),
    (kind === "partition" || params.profile) &&
      field(
        "Profile",
        choice("profile", "Any", (group) => group.profile),
        { full: true },
      ),
    field("CPU cores", input("cpu", { placeholder: "such as 8" })),
    field("Memory", input("memory", { placeholder: "such as 64Gi" })),
    field(
      "Source",
      select(
        "source",
        options(
          "Any source",
          site.sources.map((source) => source.name),
        ),
      ),
      { full: true },
    ),
  );
  const rarer = moreFields(
    "Project, tolerations and more",
    RARER,
    field("Project", input("project"), { full: true, hint: "Opens the HTCondor machines that prioritize it" }),
    field("Tolerations", input("toleration", { placeholder: "team=vision, spot" }), {
      full: true,
      hint: "KEY or KEY=VALUE, with commas between",
    }),
    field("Pod priority", input("priority", { type: "number", placeholder: "0" })),
    field(
      "Vendor",
      choice(
        "vendor",
        "Any",
        (group) => group.vendor,
        (vendor) => (["nvidia", "amd"].includes(vendor) ? vendor.toUpperCase() : capital(vendor)),
      ),
    ),
    field("Machine type", input("machine_type")),
    field(
      "CUDA capability",
      input("min_capability", { type: "number", step: "any", min: 0, placeholder: "such as 8.0" }),
    ),
    field("Resource name", input("resource", { placeholder: "nvidia.com/gpu" }), { full: true }),
    checkbox("backfill", "Submit as backfill, which may be evicted"),
  );
  const reset = Object.keys(params).length > 0 && h("a.small", { href: link("find") }, "Reset");
  const props = { "aria-label": "The job", onsubmit: (event) => event.preventDefault() };
  return h("form.card", props, h("header", h("h2", "The job"), reset), h("div.body.stack", usual, rarer));
}
