// Any module may say that the page is out of date. It is drawn again once, however many do.

let draw = () => {};
let waiting = false;

export function drawWith(drawPage) {
  draw = drawPage;
}

export function redraw() {
  if (waiting) return;
  waiting = true;
  requestAnimationFrame(() => {
    waiting = false;
    draw();
  });
}
