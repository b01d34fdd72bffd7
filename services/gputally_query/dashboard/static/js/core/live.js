// Keeps the page in touch with /v1/events, and knows at every moment whether it is.

import { request } from "./api.js";
import { now, setServerTime } from "./clock.js";
import { applyNodeChanges, distrustNodes, reloadNodes } from "./inventory.js";
import { redraw, redrawCalmly } from "./redraw.js";
import { readEvents } from "./stream.js";

const SILENCE_MS = 12_000; // The server ticks every 5 s.
const LONGEST_RETRY_MS = 8000;
const HIDDEN_MS = 10_000;

export const live = {
  /** `connecting`, `live`, `lost` or `signed-out`. */
  link: "connecting",
  problem: "",
  /** False while the query service has itself lost NATS. */
  fed: true,
  heardAt: null,
  availability: null,
  demand: null,
  /** Counts of events, for use as the `version` of a question. */
  changes: 0,
  findingChanges: 0,
};

let stream = null;
let connecting = false;
let withNodes = false;
let failures = 0;
let timer;
let hiddenTimer;

function disconnect() {
  clearTimeout(timer);
  stream?.abort();
  stream = null;
  distrustNodes();
}

export function connect() {
  disconnect();
  const mine = (stream = new AbortController());
  connecting = true;
  watchForSilence();
  readEvents(withNodes ? "v1/events?nodes=true" : "v1/events", mine.signal, (name, data) => {
    if (connecting) opened(data);
    connecting = false;
    receive(name, data);
  }).catch((error) => stream === mine && lost(error));
}

function opened(data) {
  setServerTime(Date.parse(data.as_of));
  failures = 0;
  live.link = "live";
  live.findingChanges += 1;
  if (withNodes) reloadNodes();
}

function receive(name, data) {
  if (name === "tick") {
    // A late tick must not set the clock back. One far behind means a backlog, or a server clock that was stepped.
    const time = Date.parse(data.as_of);
    if (time > now()) setServerTime(time);
    else if (now() - time > SILENCE_MS) return connect();
    live.fed = data.connected;
  } else if (name === "availability") live.availability = data;
  else if (name === "demand") live.demand = data;
  else if (name === "findings") live.findingChanges += 1;
  else if (name === "nodes") applyNodeChanges(data.nodes);
  else if (name === "resync") reloadNodes();
  live.changes += 1;
  live.heardAt = now();
  watchForSilence();
  redrawCalmly();
}

function watchForSilence() {
  clearTimeout(timer);
  timer = setTimeout(() => lost({ message: "The gputally server has stopped sending updates." }), SILENCE_MS);
}

/** Pages keep figures in many places, and loading the document again empties them all. It then asks for the token. */
function dropAllData() {
  Object.assign(live, { link: "connecting", availability: null, demand: null });
  location.reload();
}

const otherTabs = new BroadcastChannel("gputally-session");

export async function signOut() {
  await request("session", { method: "DELETE" }).catch(() => {});
  otherTabs.postMessage("signed out");
  connect();
}

function lost(error) {
  disconnect();
  if (error.status === 401 && live.availability) dropAllData();
  else if (error.status === 401) live.link = "signed-out";
  else {
    Object.assign(live, { link: "lost", problem: error.message });
    timer = setTimeout(connect, Math.min(LONGEST_RETRY_MS, 500 * 2 ** failures++) * (0.75 + Math.random() / 2));
  }
  redraw();
}

/** Only the map needs every node's changes, which on a large site are most of the traffic. */
export function followNodes(wanted) {
  if (wanted === withNodes) return;
  withNodes = wanted;
  if (stream) connect();
}

// A browser allows six connections to a host, so tabs in the background give theirs up.
function followVisibility() {
  clearTimeout(hiddenTimer);
  if (!document.hidden) return stream ? redraw() : connect();
  hiddenTimer = setTimeout(() => {
    disconnect();
    if (live.link === "live") live.link = "connecting";
  }, HIDDEN_MS);
}

document.addEventListener("visibilitychange", followVisibility);
if (document.hidden) followVisibility();
// Opening the stream again shows whether the session has ended.
otherTabs.addEventListener("message", connect);
addEventListener("unauthorized", () => live.link === "live" && !connecting && connect());
addEventListener("offline", connect);
addEventListener("online", connect);
