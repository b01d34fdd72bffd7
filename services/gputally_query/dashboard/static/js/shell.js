// What surrounds every page: navigation, the state of the connection, and warnings about the figures.

import { ask } from "./core/ask.js";
import { h } from "./core/dom.js";
import { list, number, plural, TIME_ZONE, timeOfDay } from "./core/format.js";
import { connect, live, signOut } from "./core/live.js";
import { link } from "./core/route.js";
import { openFindings } from "./core/site.js";
import { icon } from "./parts/icons.js";

const TABS = [
  ["now", "Now"],
  ["find", ["Find", h("span.wide-only", " GPUs")]],
  ["jobs", "Jobs"],
  ["nodes", "Nodes"],
  ["history", "History"],
  ["findings", "Findings"],
  ["packing", "Packing"],
];
const LINK_STATES = { connecting: "Connecting", live: "Live", lost: "Offline", "signed-out": "Signed out" };

function findingsBadge(site) {
  const count = (severity) => openFindings(site, severity);
  const severity = ["error", "warning"].find(count);
  if (!severity) return null;
  const label = plural(count(severity), severity);
  return h("span.tag", { class: severity, title: label, role: "img", "aria-label": label }, number(count(severity)));
}

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  root.dataset.theme = theme;
  try {
    // Choosing the system's own theme goes back to following it.
    if (theme === system) localStorage.removeItem("gputally-theme");
    else localStorage.setItem("gputally-theme", theme);
  } catch {
    // Storage is blocked: the choice lasts until the page is left.
  }
}

function topBar(route, site) {
  const tab = ([page, title]) => {
    const props = { href: link(page), "aria-current": page === route.page && "page" };
    return h("a", props, h("span", title), page === "findings" && findingsBadge(site));
  };
  const state = live.link === "live" && !live.fed ? "lost" : live.link;
  const theme = "Switch between light and dark";
  return h(
    "div.top-bar",
    h(
      "a.brand",
      { href: link("now") },
      h("img", { src: "static/img/logo.svg", alt: "", width: 20, height: 20 }),
      "gputally",
    ),
    h("nav", { "aria-label": "Pages" }, TABS.map(tab)),
    h(
      "div.status",
      site?.simulated &&
        h("span.tag.info", { title: "These figures come from a simulated site, not from real GPUs" }, "Simulated data"),
      h("span.link-state", { class: state }, LINK_STATES[state]),
      h(
        "button.button.bare",
        { type: "button", title: theme, "aria-label": theme, onclick: switchTheme },
        icon("theme"),
      ),
    ),
  );
}

function banners(site) {
  const banner = (key, severity, ...text) =>
    h("div.banner", { key, class: severity }, h("div", icon(severity), h("p.name", text)));
  const stale = [...(site?.stale ?? [])];
  const one = stale.length === 1;
  return h(
    "div",
    { role: "alert" },
    site &&
      live.link === "lost" &&
      banner(
        "lost",
        "error",
        h("b", "Connection lost. "),
        `Nothing here has been updated since ${timeOfDay(live.heardAt)}. `,
        h("button", { type: "button", title: live.problem, onclick: connect }, "Try again now"),
      ),
    live.link === "live" &&
      !live.fed &&
      banner("unfed", "error", h("b", "The server cannot reach NATS. "), "Nothing here is being updated."),
    stale.length > 0 &&
      banner(
        "stale",
        "warning",
        h("b", `${list(stale)} ${one ? "is" : "are"} stale. `),
        `No current data has arrived, so ${one ? "its" : "their"} GPUs count as unknown. `,
        live.link === "live" && h("a", { href: link("findings", { code: "stale_source" }) }, "See why"),
      ),
  );
}

function footer() {
  const session = ask("session", "session", { version: live.link }).data;
  return h(
    "footer.foot",
    h("a", { href: "docs" }, "API"),
    h("a", { href: "metrics" }, "Metrics"),
    session?.required && live.link === "live" && h("button.plain", { type: "button", onclick: signOut }, "Sign out"),
    h("span", `Times are in ${TIME_ZONE}`),
  );
}

export function shell(route, site, content) {
  const disconnected = site && route.page !== "docs" && !site.connected;
  const skip = () => document.querySelector("main").focus();
  return [
    h("button.skip", { type: "button", onclick: skip }, "Skip to the content"),
    h("header.top", topBar(route, site), banners(site)),
    h("main", { tabindex: -1, class: disconnected ? "disconnected" : "" }, content),
    footer(),
  ];
}
