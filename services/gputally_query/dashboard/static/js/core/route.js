// The view and its filters live in the URL's fragment, `#/nodes?model=A100`, so that any view can be shared and no
// path depends on where a proxy has mounted the service.

import { redraw } from "./redraw.js";

function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [page, ...args] = path.split("/").map(decoded);
  const params = Object.fromEntries(new URLSearchParams(query));
  return { page: location.pathname.endsWith("/docs") ? "docs" : page || "now", args, params };
}

/** Leaves out what is empty, and repeats a name for each member of a list. */
export function queryString(params) {
  const query = new URLSearchParams();
  for (const [name, values] of Object.entries(params)) {
    for (const value of [values].flat()) if (value || value === 0) query.append(name, value);
  }
  const text = query.toString();
  return text && `?${text}`;
}

export function link(page, params = {}, ...args) {
  const path = page === "now" ? "" : [page, ...args].map(encodeURIComponent).join("/");
  return `./#/${path}${queryString(params)}`;
}

export const nodeLink = (source, node) => link("nodes", {}, source, node);

/**
 * Changes some of the view's parameters. Typing replaces the browser's history entry; a choice adds one. A place in a
 * long list belongs to the question that gave it, so any change goes back to the list's first page.
 */
export function setParams(changes, { replace = false } = {}) {
  const { page, args, params } = currentRoute();
  const changed = { ...params, after: "", page: "", ...changes };
  history[replace ? "replaceState" : "pushState"](null, "", link(page, changed, ...args));
  redraw();
}
