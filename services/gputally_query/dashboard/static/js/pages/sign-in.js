// Exchanges the site's token for a cookie. The page itself keeps the token nowhere.

import { request } from "../core/api.js";
import { h } from "../core/dom.js";
import { connect } from "../core/live.js";
import { redraw } from "../core/redraw.js";
import { field } from "../parts/controls.js";

let problem = "";

async function signIn(event) {
  event.preventDefault();
  const token = event.target.elements.token;
  try {
    await request("session", { body: { token: token.value.trim() } });
    const session = await (await request("session")).json();
    problem = session.signed_in
      ? ""
      : "The token is right, but the browser did not keep the cookie. Allow cookies for this site.";
    connect();
  } catch (error) {
    problem = error.status === 401 ? "That is not this site's token." : error.message;
    token.select();
  }
  redraw();
}

export function signInPage() {
  const token = { type: "password", name: "token", required: true, autocomplete: "current-password" };
  return h(
    "form.card.sign-in.stack",
    { onsubmit: signIn },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Enter this site's access token. Ask your gputally admin for it: it is the setting ",
      h("code", "http.token"),
      ".",
    ),
    field("Token", h("input", { ...token, mounted: (element) => element.focus() })),
    problem && h("p.problem", { role: "alert" }, problem),
    h("button.button.primary", "Sign in"),
  );
}
