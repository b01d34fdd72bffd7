// Lets a view say what it needs while it is drawn. The request is made when the question or its `version` is new, the
// page is drawn again when the answer comes, and a question that no view asks any more is forgotten.

import { requestJson } from "./api.js";
import { redraw } from "./redraw.js";

const RETRY_MS = 4000;
const TIMEOUT_MS = 45_000;
const questions = new Map();
let asked = new Set();

/**
 * Answers `{ data, error, outdated, drawn }`. `data` is only ever the answer to this very question: when the question
 * changes it is undefined, and `outdated` is true, until the new answer comes. A question changes with its URL and
 * body, or only with `about` if that is given.
 *
 * A new `version` asks the same question again, at most once in `gap` milliseconds. An answer that has been behind its
 * version for `patience` milliseconds is `outdated` too. `drawn` is where `answer` keeps what it last drew.
 */
export function ask(name, url, { body, version, gap = 500, about, patience = Infinity } = {}) {
  asked.add(name);
  if (!questions.has(name)) questions.set(name, { drawn: {} });
  const question = questions.get(name);
  const key = JSON.stringify(about ?? [url, body]);
  const wanted = version !== question.version || (question.error && !question.error.isFinal);
  const isNew = key !== question.key;
  if (isNew) Object.assign(question, { key, data: undefined, error: null });
  if (version === question.answeredVersion) question.behindSince = null;
  else question.behindSince ??= performance.now();
  if (isNew || (wanted && !question.pending && performance.now() >= question.notBefore)) {
    question.version = version;
    send(question, gap, url, body);
  }
  const { data, error, drawn, behindSince } = question;
  const late = behindSince !== null && performance.now() - behindSince > patience;
  return { data, error, outdated: !error && (!data || late), drawn };
}

async function send(question, gap, url, body) {
  question.pending?.abort();
  const pending = (question.pending = new AbortController());
  const timeout = setTimeout(() => pending.abort(), TIMEOUT_MS);
  const started = performance.now();
  const outcome = await requestJson(url, { body, signal: pending.signal }).then(
    (data) => ({ data, error: null }),
    (error) => ({ data: undefined, error }),
  );
  clearTimeout(timeout);
  if (question.pending !== pending) return;
  // An answer that is slow to make is asked for less often, so that open pages cannot keep a server busy.
  const rest = Math.max(outcome.error ? RETRY_MS : gap, 3 * (performance.now() - started));
  Object.assign(question, outcome, {
    pending: null,
    answeredVersion: question.version,
    behindSince: null,
    notBefore: performance.now() + rest,
  });
  redraw();
}

export function forgetUnasked() {
  for (const [name, question] of questions) {
    if (asked.has(name)) continue;
    question.pending?.abort();
    questions.delete(name);
  }
  asked = new Set();
}
