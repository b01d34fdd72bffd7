// Line icons on a 16-unit grid. Each severity has a shape of its own.

import { h } from "../core/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  error: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4zM6 6l4 4m0-4-4 4",
  warning: "M8 2 14.5 13.5h-13zM8 6.5v3m0 2v.01",
  info: `${RING}M8 7.5V11m0-6v.01`,
  good: `${RING}M5.3 8.2l1.9 1.9 3.5-4`,
  download: "M8 2.5v8M4.8 7.5 8 10.7l3.2-3.2M3 13.5h10",
  copy: "M5.5 5.5h8v8h-8zM3 10.5h-.5v-8h8V3",
  theme: `${RING}v12.5M8 5h5.3M8 8h6.2M8 11h5.3`,
};

export function icon(name) {
  return h("svg.icon", { class: name, viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
