// The API's messages name the fields of a request. A page names the labels of its form.

const LABELS = new Map(
  Object.entries({
    gpus: "How many",
    copies: "Copies at once",
    user: "User",
    kind: "Kind",
    model: "Model",
    min_gpu_memory: "GPU memory",
    profile: "Profile",
    cpu: "CPU cores",
    memory: "Memory",
    disk: "Disk",
    source: "Source",
    project: "Project",
    toleration: "Tolerations",
    priority: "Pod priority",
    vendor: "Vendor",
    machine_type: "Machine type",
    min_capability: "CUDA capability",
    resource: "Resource name",
    backfill: "Submit as backfill",
    format: "Format",
    image: "Image",
    name: "Name",
    command: "Command",
    namespace: "Namespace",
    priority_class: "Priority class",
    bin_pack: "Use the packing scheduler",
    strategy: "Strategy",
    weight: "Weights",
    registry: "Image registry",
    kubernetes_version: "Kubernetes version",
    gatekeeper_version: "Gatekeeper version",
    engine: "Engine",
    label: "Pod label",
    all_pods: "Include pods without GPUs",
    start: "From",
    end: "To",
  }),
);

export const ENGINES = [
  ["gatekeeper", "OPA Gatekeeper"],
  ["policy", "MutatingAdmissionPolicy"],
];

export const labelOf = (name) => LABELS.get(name);

/** A field comes as "gpus: …" at the start, or between backticks, alone or with a value. */
export function withLabels(message) {
  return message
    .replace(/^([a-z_]+)(?:\.\d+)?: /, (all, name) => (LABELS.has(name) ? `“${labelOf(name)}”: ` : all))
    .replace(/`([^`=]*)(?:=([^`]*))?`/g, (all, name, value) => {
      if (!LABELS.has(name)) return all;
      const choice = name === "engine" && ENGINES.find(([engine]) => engine === value)?.[1];
      return value && value !== "true" ? `“${labelOf(name)}” = \`${choice || value}\`` : `“${labelOf(name)}”`;
    });
}
