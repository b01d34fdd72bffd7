// The generated files that install the packing scheduler and send pods to it.

import { apiPath, apiUrl } from "../core/api.js";
import { ask } from "../core/ask.js";
import { h } from "../core/dom.js";
import { codeBlock } from "../parts/code.js";
import { checkbox, chosen, field, input, segments, select } from "../parts/controls.js";
import { answer, card, notes, prose } from "../parts/layout.js";

const STRATEGIES = [
  ["MostAllocated", "MostAllocated"],
  ["RequestedToCapacityRatio", "RequestedToCapacityRatio"],
];
const ENGINES = [
  ["gatekeeper", "OPA Gatekeeper"],
  ["policy", "MutatingAdmissionPolicy"],
];
const FILES = [
  ["config", "Configuration", "The scheduler's configuration alone, for a scheduler that you run yourself."],
  ["manifests", "Manifests", "Everything that bp-scheduler needs. Install it with `kubectl apply -f`."],
  [
    "mutator",
    "Mutator",
    "Sends new pods to bp-scheduler. Apply it once the scheduler runs, then try `gputally scheduler verify`.",
  ],
];

const items = (text = "") => text.split(/[\s,]+/).filter(Boolean);

export const packingOptions = (params) => ({ strategy: chosen("strategy", STRATEGIES), weight: items(params.weight) });

function optionsOf(file, params) {
  if (file === "mutator") {
    const engine = chosen("engine", ENGINES);
    const fields = [
      field("Engine", select("engine", ENGINES, { value: engine }), { full: true }),
      field("Namespaces", input("namespace", { placeholder: "default" }), { full: true, hint: "With commas between" }),
      field("Only pods with this label", input("label", { placeholder: "KEY or KEY=VALUE" }), { full: true }),
      engine === "policy" && checkbox("all_pods", "Take pods without GPUs too"),
    ];
    return {
      fields,
      query: {
        engine,
        namespace: items(params.namespace),
        label: params.label,
        all_pods: engine === "policy" && params.all_pods,
      },
    };
  }
  const query = packingOptions(params);
  const fields = [
    field("Strategy", select("strategy", STRATEGIES, { value: query.strategy }), { full: true }),
    field("Weights", input("weight", { placeholder: "cpu=1, nvidia.com/gpu=50" }), {
      full: true,
      hint: "From 1 to 100, instead of the generated ones",
    }),
  ];
  if (file === "config") return { fields, query };
  const registry = field("Image registry", input("registry", { placeholder: "The Kubernetes project's" }), {
    full: true,
  });
  return { fields: [...fields, registry], query: { ...query, registry: params.registry } };
}

export function configurationCard(source, params) {
  const file = chosen("file", FILES);
  const { fields, query } = optionsOf(file, params);
  const generated = ask("generated", apiUrl(apiPath("scheduler", source, file), { ...query, format: "json" }));
  const show = (data) =>
    h("div.stack.tight", codeBlock(data.text, { filename: `bp-scheduler-${file}.yaml` }), notes(data.notes));
  const note = prose(FILES.find(([value]) => value === file)[2]);
  return card(
    { title: "Set it up", note, actions: segments("file", "File", FILES, file) },
    h("div.body.with-form", h("div.fields", fields), answer(generated, "It could not be generated", show)),
  );
}
