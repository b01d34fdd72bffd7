// What can be written for each source. The pages know no scheduler by name: the server says what each one has.

import { ask } from "./ask.js";

/** As `ask`. The answer's `sources` each have `source`, `formats` and `packing`. */
export function askCapabilities(site) {
  const version = JSON.stringify(site.sources.map(({ name, type }) => [name, type]));
  return ask("capabilities", "v1/scheduler/capabilities", { version });
}
