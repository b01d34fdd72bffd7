// A classic script, so that it runs before the first paint and a dark page never flashes white.
try {
  const theme = localStorage.getItem("gputally-theme");
  if (theme) document.documentElement.dataset.theme = theme;
} catch {
  // Storage is blocked: the system's theme applies.
}
