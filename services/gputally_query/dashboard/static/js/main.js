// Draws the page that the URL names, whenever anything has changed.

import { forgetUnasked } from "./core/ask.js";
import { h, patch } from "./core/dom.js";
import { connect, followNodes, live } from "./core/live.js";
import { drawWith, redraw } from "./core/redraw.js";
import { currentRoute, link } from "./core/route.js";
import { currentSite } from "./core/site.js";
import { apiPage } from "./pages/api.js";
import { findPage } from "./pages/find/page.js";
import { findingsPage } from "./pages/findings.js";
import { historyPage } from "./pages/history/page.js";
import { jobsPage } from "./pages/jobs.js";
import { keepingFocus } from "./pages/nodes/map-blocks.js";
import { nodePage } from "./pages/node/page.js";
import { nodesPage } from "./pages/nodes/page.js";
import { nowPage } from "./pages/now.js";
import { packingPage } from "./pages/packing/page.js";
import { signInPage } from "./pages/sign-in.js";
import { card, failure, loading, notice } from "./parts/layout.js";
import { refreshTooltip } from "./parts/tooltip.js";
import { shell } from "./shell.js";

const PAGES = new Map([
  ["now", ["Now", nowPage]],
  ["find", ["Find GPUs", findPage]],
  ["jobs", ["Jobs", jobsPage]],
  ["nodes", ["Nodes", nodesPage]],
  ["history", ["History", historyPage]],
  ["findings", ["Findings", findingsPage]],
  ["packing", ["Packing", packingPage]],
]);

function missingPage() {
  return card(
    {},
    notice("There is no such page", "The link may be mistyped.", h("a.button", { href: link("now") }, "Go to Now")),
  );
}

function waitingPage() {
  return live.link === "lost" ? card({}, failure("There are no figures yet", { message: live.problem })) : loading();
}

function choosePage({ page, args }, site) {
  if (live.link === "signed-out") return ["Sign in", signInPage];
  if (page === "docs") return ["API", apiPage];
  const [title, view] =
    page === "nodes" && args.length === 2 ? [args[1], nodePage] : (PAGES.get(page) ?? ["Not found", missingPage]);
  return [title, site ? view : waitingPage];
}

let shownPath = null;

function draw() {
  const route = currentRoute();
  const site = currentSite();
  const [title, view] = choosePage(route, site);
  const path = JSON.stringify([route.page, route.args]);
  followNodes(route.page === "nodes" && route.args.length !== 2);
  let content;
  try {
    content = view(route, site);
  } catch (error) {
    // Left as it was, the page would go on showing old figures under a live connection.
    reportError(error);
    content = card({}, failure("This page could not be drawn", error));
  }
  const page = shell(route, site, h("div.stack", { key: path + view.name }, content));
  keepingFocus(() => patch(document.getElementById("app"), page));
  forgetUnasked();
  refreshTooltip();
  const fullTitle = `${live.link === "lost" ? "Offline · " : ""}${title} · gputally`;
  if (document.title !== fullTitle) document.title = fullTitle;
  if (shownPath !== null && path !== shownPath) {
    scrollTo(0, 0);
    document.querySelector("main").focus({ preventScroll: true });
  }
  shownPath = path;
}

drawWith(draw);
draw();
connect();
addEventListener("hashchange", redraw);
addEventListener("resize", redraw);
// Ages grow and figures expire while no event comes.
setInterval(redraw, 1000);
