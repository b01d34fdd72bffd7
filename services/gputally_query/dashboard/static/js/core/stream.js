// Reads server-sent events with fetch, which, unlike EventSource, tells why a stream was refused.

import { ApiError, request } from "./api.js";

/** Calls `receive(name, data)` for each event. It only ever ends by throwing. */
export async function readEvents(url, signal, receive) {
  const response = await request(url, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError(0, "The gputally server does not answer.");
    const events = (text + value).split("\n\n");
    text = events.pop();
    for (const event of events) {
      const lines = event.split("\n");
      const field = (name) =>
        lines
          .find((line) => line.startsWith(`${name}:`))
          ?.slice(name.length + 1)
          .trim();
      if (field("data") && !signal.aborted) receive(field("event"), JSON.parse(field("data")));
    }
  }
}
