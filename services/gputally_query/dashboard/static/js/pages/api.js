// The API's reference, drawn from /openapi.json. A GET can be tried in place.

import { apiUrl, request } from "../core/api.js";
import { ask } from "../core/ask.js";
import { h } from "../core/dom.js";
import { byName, capital } from "../core/format.js";
import { redraw } from "../core/redraw.js";
import { grouped } from "../core/units.js";
import { codeBlock } from "../parts/code.js";
import { answer, card, pageHead, prose, table } from "../parts/layout.js";

const MOST_CHARACTERS = 20_000;
const opened = new Set();
const trials = new Map();

const paragraph = (text) => text && h("p", prose(text.replace(/(?<!\n)\n(?!\n)/g, " ")));
const schemaName = (schema) => schema.$ref.split("/").at(-1);

function reveal(name) {
  const element = document.getElementById(`schema-${name}`);
  element.open = true;
  element.firstChild.focus();
  element.scrollIntoView();
}

function typeOf(schema = {}) {
  const either = (views) => views.map((view, index) => [index > 0 && " or ", view]);
  if (schema.$ref)
    return h("button.plain", { type: "button", onclick: () => reveal(schemaName(schema)) }, schemaName(schema));
  if (schema.anyOf ?? schema.oneOf) return either((schema.anyOf ?? schema.oneOf).map(typeOf));
  if (schema.enum ?? schema.const)
    return (schema.enum ?? [schema.const]).map((value) => [h("code", String(value)), " "]);
  if (schema.type === "array") return ["list of ", typeOf(schema.items)];
  if (schema.additionalProperties?.constructor === Object) return ["map to ", typeOf(schema.additionalProperties)];
  return schema.format === "date-time" ? "time" : (schema.type ?? "anything");
}

const withoutNull = (schema) =>
  schema.anyOf ? { ...schema, anyOf: schema.anyOf.filter(({ type }) => type !== "null") } : schema;

function fieldRow(name, schema, required, description, control) {
  const usual = schema.default ?? "";
  return h(
    "tr",
    h("th.nowrap", { scope: "row" }, h("code", name), required && h("div.muted.small", "required")),
    h("td.muted", typeOf(schema), usual !== "" && h("div.small", `default ${JSON.stringify(usual)}`)),
    h("td", prose(description ?? "")),
    control && h("td", control),
  );
}

/** Only an entry that is open has its content drawn. */
function entry(id, heading, content) {
  const ontoggle = (event) => {
    opened[event.target.open ? "add" : "delete"](id);
    redraw();
  };
  return h(
    "li",
    { key: id },
    h("details.operation", { id, ontoggle }, h("summary", heading), opened.has(id) && content()),
  );
}

async function send(event, id, path, parameters) {
  event.preventDefault();
  const values = Object.fromEntries(new FormData(event.target));
  const query = Object.fromEntries(
    parameters.filter((each) => each.in === "query").map(({ name }) => [name, values[name]]),
  );
  const url = apiUrl(
    path.slice(1).replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(values[name])),
    query,
  );
  let text;
  try {
    const response = await request(url);
    text = response.headers.get("Content-Type")?.includes("json")
      ? JSON.stringify(await response.json(), null, 2)
      : await response.text();
  } catch (error) {
    text = `${error.status || "Failed"}: ${error.message}`;
  }
  trials.set(id, {
    url: new URL(url, location.href).href,
    text: text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS)}\n…` : text,
  });
  redraw();
}

function operationEntry({ path, method, summary, description, parameters = [], requestBody, responses }) {
  const id = `${method}-${path}`;
  const canTry = method === "get" && !responses[200]?.content?.["text/event-stream"];
  const parameter = ({ name, schema, required, description: meaning }) =>
    fieldRow(
      name,
      withoutNull(schema),
      required,
      meaning,
      canTry && h("input", { name, required, "aria-label": name, autocomplete: "off" }),
    );
  const bodies = (content = {}) =>
    Object.entries(content).map(([media, { schema }]) => h("div", media.includes("json") ? typeOf(schema) : media));
  const response = ([status, { description: meaning, content }]) =>
    h("tr", h("th", { scope: "row" }, status), h("td.muted", bodies(content)), h("td", prose(meaning)));
  const content = () =>
    h(
      "form.stack",
      { onsubmit: (event) => send(event, id, path, parameters) },
      paragraph(description),
      parameters.length > 0 &&
        table("Parameters", ["Parameter", "Type", "Meaning", canTry && "Value"], parameters.map(parameter)),
      requestBody && h("div.row", h("h3", "Body"), bodies(requestBody.content)),
      table("Answers", ["Status", "Body", "Meaning"], Object.entries(responses).map(response)),
      canTry && h("div", h("button.button", "Send the request")),
      trials.has(id) && codeBlock(trials.get(id).text, { caption: trials.get(id).url }),
    );
  return entry(
    id,
    [
      h("span.tag", { class: method === "get" ? "info" : "warning" }, method.toUpperCase()),
      h("code", path),
      h("span.muted", summary),
    ],
    content,
  );
}

function schemaEntry([name, schema]) {
  const property = ([field, type]) => fieldRow(field, type, schema.required?.includes(field), type.description);
  const fields = () =>
    schema.properties
      ? table(name, ["Field", "Type", "Meaning"], Object.entries(schema.properties).map(property))
      : h("p", typeOf(schema));
  return entry(`schema-${name}`, h("code", name), () => h("div.stack", paragraph(schema.description), fields()));
}

/** The second document is scheduler-config's, whose routes under /v1 are served at this address too. */
function reference(own, relayed = { paths: {} }) {
  const more = Object.entries(relayed.paths).filter(([path]) => path.startsWith("/v1/"));
  const paths = { ...own.paths, ...Object.fromEntries(more) };
  const schemas = Object.entries({ ...relayed.components?.schemas, ...own.components?.schemas });
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method })),
  );
  operations.sort((a, b) => b.path.startsWith("/v1") - a.path.startsWith("/v1"));
  const section = ([tag, members]) => card({ title: capital(tag) }, h("ul.rows", members.map(operationEntry)));
  return h(
    "div.stack",
    [...grouped(operations, (operation) => operation.tags?.[0] ?? "routes")].map(section),
    card({ title: "JSON objects" }, h("ul.rows", schemas.sort(([a], [b]) => byName(a, b)).map(schemaEntry))),
  );
}

export function apiPage() {
  const openapi = ask("openapi", "openapi.json");
  const relayed = ask("relayed", "v1/scheduler/openapi.json");
  const summary = prose(openapi.data?.info.description ?? " ");
  return [
    pageHead("API", summary, h("a.button", { href: "openapi.json" }, "openapi.json")),
    answer(openapi, "The API's description could not be loaded", (own) => reference(own, relayed.data)),
    !relayed.data && card({}, answer(relayed, "The routes for placement and packing could not be loaded")),
  ];
}
