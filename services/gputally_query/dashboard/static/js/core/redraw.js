// Any module may say that the page is out of date. It is drawn again once, however many do.

const CALM_MS = 400;

let draw = () => {};
let waiting = false;
let drawnAt = -Infinity;
let later = null;

export function drawWith(drawPage) {
  draw = drawPage;
}

export function redraw() {
  if (waiting) return;
  waiting = true;
  requestAnimationFrame(() => {
    waiting = false;
    drawnAt = performance.now();
    draw();
  });
}

/** At once after a quiet spell, but on a busy site no faster than figures can be read. */
export function redrawCalmly() {
  later ??= setTimeout(
    () => {
      later = null;
      redraw();
    },
    drawnAt + CALM_MS - performance.now(),
  );
}
