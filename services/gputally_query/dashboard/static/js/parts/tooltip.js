// The one tooltip, which follows the pointer or the keyboard and stays inside the window.

import { patch } from "../core/dom.js";

const MARGIN = 8;
const element = document.body.appendChild(document.createElement("div"));
element.className = "tooltip";
element.role = "status";
element.hidden = true;

let content = null;

/** `describe` is called again whenever the page is drawn, so that the tooltip is as current as the page. */
export function showTooltip(x, y, describe) {
  content = describe;
  element.hidden = false;
  refreshTooltip();
  const { width, height } = element.getBoundingClientRect();
  const left = x + 14 + width + MARGIN > document.documentElement.clientWidth ? x - 14 - width : x + 14;
  const top = y + 14 + height + MARGIN > innerHeight ? y - 14 - height : y + 14;
  element.style.setProperty("--x", `${Math.max(MARGIN, left)}px`);
  element.style.setProperty("--y", `${Math.max(MARGIN, top)}px`);
}

export function refreshTooltip() {
  const views = content?.();
  if (views) patch(element, views);
  else hideTooltip();
}

export function hideTooltip() {
  content = null;
  element.hidden = true;
}

addEventListener("keydown", (event) => event.key === "Escape" && hideTooltip());
addEventListener("hashchange", hideTooltip);
addEventListener("wheel", hideTooltip, { passive: true });
addEventListener("touchmove", hideTooltip, { passive: true });
