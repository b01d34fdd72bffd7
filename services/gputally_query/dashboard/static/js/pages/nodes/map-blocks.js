// A large map is cut into blocks of whole lines, and only those near the window are filled with tiles.

import { redraw } from "../../core/redraw.js";

const near = new Set();
/** The key of the tile that has the keyboard, which stays drawn wherever the page is scrolled to. */
let focused = null;
let wantsFocus = false;
let changes = 0;

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!target.isConnected) observer.unobserve(target);
      else near[isIntersecting ? "add" : "delete"](target.dataset.block);
    }
    changes += 1;
    redraw();
  },
  { rootMargin: "300px" },
);

export const watchBlock = (element) => observer.observe(element);
export const isNear = (block) => near.has(block);
export const focusedTile = () => focused;
/** Changes whenever the map has to be drawn again for a reason of its own. */
export const blocksVersion = () => changes;

export function noteFocus(key) {
  focused = key;
}

export function focusTile(key) {
  focused = key;
  wantsFocus = true;
  changes += 1;
  redraw();
}

/** Runs `patch`, then gives the focus to its tile, which is a new element if it has moved to another block. */
export function keepingFocus(patch) {
  const had = document.activeElement?.dataset.place;
  patch();
  if (wantsFocus || (had && document.activeElement === document.body)) {
    document.querySelector(`[data-place="${CSS.escape(focused)}"]`)?.focus({ preventScroll: !wantsFocus });
  }
  wantsFocus = false;
}
