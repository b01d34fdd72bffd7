// Charts and the map are drawn in pixels, so they need to know how wide their element is.

import { redraw } from "../core/redraw.js";

const widths = new Map();
const names = new WeakMap();
const observer = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const width = Math.floor(contentRect.width);
    if (!target.isConnected) observer.unobserve(target);
    else if (width && width !== widths.get(names.get(target))) {
      widths.set(names.get(target), width);
      redraw();
    }
  }
});

export const widthOf = (name) => widths.get(name) ?? Math.min(1000, innerWidth - 80);

/** A `mounted` handler that keeps `widthOf(name)` current. */
export const measure = (name) => (element) => {
  names.set(element, name);
  observer.observe(element);
};
