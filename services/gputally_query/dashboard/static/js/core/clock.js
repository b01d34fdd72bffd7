// The server's time, by which `valid_until` is judged. The browser's own clock may be off by any amount, so only its
// progress is used.

let anchor = { server: Date.now(), wall: Date.now(), steady: performance.now() };

export function setServerTime(server) {
  anchor = { server, wall: Date.now(), steady: performance.now() };
}

// The steady clock stops while a laptop sleeps, and the wall clock can be set back: the faster of the two is the safe one.
export function now() {
  return anchor.server + Math.max(performance.now() - anchor.steady, Date.now() - anchor.wall);
}
