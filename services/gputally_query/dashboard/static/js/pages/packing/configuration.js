// The generated files that install the packing scheduler and send pods to it.

import { apiPath, apiUrl } from "../../core/api.js";
import { ask } from "../../core/ask.js";
import { h } from "../../core/dom.js";
import { codeBlock } from "../../parts/code.js";
import { checkbox, chosen, field, segments, select, textField } from "../../parts/controls.js";
import { ENGINES } from "../../parts/field-names.js";
import { answer, card, notes, prose } from "../../parts/layout.js";

const STRATEGIES = [
  ["MostAllocated", "MostAllocated"],
  ["RequestedToCapacityRatio", "RequestedToCapacityRatio"],
];
const FILES = [
  ["config", "Configuration", "The scheduler's configuration alone, for a scheduler that you run yourself."],
  ["manifests", "Manifests", "Everything that bp-scheduler needs. Install it with `kubectl apply -f`."],
  [
    "mutator",
    "Mutator",
    "Sends new pods to bp-scheduler. Apply it when the scheduler is running. Then check it with `gputally scheduler verify`.",
  ],
];

const items = (text = "") => text.split(/[\s,]+/).filter(Boolean);

export const packingOptions = (params) => ({ strategy: chosen("strategy", STRATEGIES), weight: items(params.weight) });

function optionsOf(file, params) {
  if (file === "mutator") {
    const engine = chosen("engine", ENGINES);
    const version = engine === "policy" ? "kubernetes_version" : "gatekeeper_version";
    const fields = [
      field("Engine", select("engine", ENGINES, { value: engine }), { full: true }),
      textField("namespace", { placeholder: "default", full: true, hint: "One or more, separated by commas" }),
      textField("label", { placeholder: "KEY or KEY=VALUE", full: true, hint: "Only such pods are packed" }),
      engine === "policy" && checkbox("all_pods"),
      textField(version, { placeholder: engine === "policy" ? "The cluster's" : "such as 3.21", full: true }),
    ];
    return {
      fields,
      query: {
        engine,
        namespace: items(params.namespace),
        label: params.label,
        [version]: params[version],
        all_pods: engine === "policy" && params.all_pods,
      },
    };
  }
  const query = packingOptions(params);
  const fields = [
    field("Strategy", select("strategy", STRATEGIES, { value: query.strategy }), { full: true }),
    textField("weight", {
      placeholder: "cpu=1, nvidia.com/gpu=50",
      full: true,
      hint: "From 1 to 100. Leave it empty for the suggested weights.",
    }),
  ];
  if (file === "config") return { fields, query };
  const image = [
    textField("registry", { placeholder: "The Kubernetes project's", full: true, hint: "Without https://" }),
    textField("kubernetes_version", { placeholder: "The cluster's", full: true }),
  ];
  const { registry, kubernetes_version } = params;
  return { fields: [...fields, image], query: { ...query, registry, kubernetes_version } };
}

export function configurationCard(source, params) {
  const file = chosen("file", FILES);
  const { fields, query } = optionsOf(file, params);
  const generated = ask("generated", apiUrl(apiPath("scheduler", source, file), { ...query, format: "json" }));
  const show = (data) =>
    h(
      "div.stack.tight",
      notes(data.notes),
      codeBlock(data.text, { filename: `bp-scheduler-${file}.yaml`, warnings: data.notes }),
    );
  const note = prose(FILES.find(([value]) => value === file)[2]);
  return card(
    { title: "Set it up", note, actions: segments("file", "File", FILES, file) },
    h("div.body.with-form", h("div.fields", fields), answer(generated, "The file could not be written", show)),
  );
}
