// Requests to the query service. Every path is relative, so a proxy may mount it under any prefix.

import { queryString } from "./route.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The same request would be refused again. */
  get isFinal() {
    return [400, 404, 413, 414, 422].includes(this.status);
  }
}

export const apiUrl = (path, params = {}) => path + queryString(params);
export const apiPath = (...segments) => ["v1", ...segments].map(encodeURIComponent).join("/");

/** Answers with the response, or throws an ApiError whose message can be shown as it is. */
export async function request(url, { method, body, signal } = {}) {
  const content = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response;
  try {
    response = await fetch(url, { method: method ?? (body ? "POST" : "GET"), signal, cache: "no-store", ...content });
  } catch {
    throw new ApiError(0, "The gputally server does not answer.");
  }
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  const refusal = await response.json().catch(() => null);
  throw new ApiError(response.status, refusal?.message ?? `The server answered with status ${response.status}.`);
}

export async function requestJson(url, options) {
  const response = await request(url, options);
  return response.json().catch(() => {
    throw new ApiError(0, "The answer was cut short, or did not come from the gputally server.");
  });
}
