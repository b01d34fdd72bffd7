// Every node, loaded once from /v1/nodes and then kept current by events.

import { apiUrl, requestJson } from "./api.js";
import { redraw } from "./redraw.js";

const PAGE = 5000;
const RETRY_MS = 4000;

export const inventory = {
  nodes: null,
  /** False from when changes may have been missed until the nodes have been loaded again. */
  current: false,
  error: null,
  version: 0,
};

let loading = null;
let missed = [];
let retry;

export const nodeKey = (node) => `${node.source.length}:${node.source}${node.node}`;

function put(node) {
  const known = inventory.nodes.get(nodeKey(node));
  if (known && (node.epoch - known.epoch || node.sequence - known.sequence) < 0) return;
  if (node.gone) inventory.nodes.delete(nodeKey(node));
  else inventory.nodes.set(nodeKey(node), node);
}

export function applyNodeChanges(nodes) {
  if (loading) missed.push(nodes);
  if (!inventory.current) return;
  nodes.forEach(put);
  inventory.version += 1;
}

export function distrustNodes() {
  clearTimeout(retry);
  loading?.abort();
  loading = null;
  inventory.current = false;
}

async function allNodes(signal) {
  const nodes = new Map();
  let after = null;
  do {
    const page = await requestJson(apiUrl("v1/nodes", { limit: PAGE, after }), { signal });
    for (const node of page.nodes) nodes.set(nodeKey(node), node);
    after = page.next;
  } while (after);
  return nodes;
}

export async function reloadNodes() {
  distrustNodes();
  const mine = (loading = new AbortController());
  missed = [];
  const outcome = await allNodes(mine.signal).then(
    (nodes) => ({ nodes, current: true, error: null }),
    (error) => ({ nodes: null, error }),
  );
  if (loading !== mine) return;
  loading = null;
  Object.assign(inventory, outcome, { version: inventory.version + 1 });
  if (outcome.error) retry = setTimeout(reloadNodes, RETRY_MS);
  else missed.flat().forEach(put);
  missed = [];
  redraw();
}
