// Views describe elements with `h`; `patch` changes only what differs from last time. An element that stays is never
// made again, which is why a live update keeps focus, selection, scroll and half-typed input.
// Strings only ever become text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";
const NOTHING = {};

/**
 * `h("a.button", { href }, "text", [more])`. Besides attributes, props may hold `key` (identity among siblings),
 * `on<event>` handlers, `vars` (CSS custom properties), `value`, `checked` and `mounted(element)`.
 */
export function h(selector, ...rest) {
  const first = rest[0];
  const hasProps = first?.constructor === Object && !first.isView;
  const props = hasProps ? rest.shift() : NOTHING;
  const [tag, ...classes] = selector.split(".");
  if (props.class) classes.push(props.class);
  return { isView: true, tag, className: classes.join(" "), props, children: flatten(rest, []) };
}

// What is left out still takes a place, so that its siblings keep theirs when it appears.
function flatten(children, into) {
  for (const child of children) {
    if (Array.isArray(child)) flatten(child, into);
    else if (child?.isView) into.push(child);
    else into.push(child === null || child === undefined || child === false ? "" : String(child));
  }
  return into;
}

export function patch(parent, ...children) {
  patchChildren(parent, flatten(children, []));
}

function identities(views) {
  const seen = new Map();
  return views.map((view) => {
    const name = view.isView ? `${view.tag}|${view.props.key ?? ""}` : "";
    const count = seen.get(name) ?? 0;
    seen.set(name, count + 1);
    return `${count}|${name}`;
  });
}

function patchChildren(parent, views) {
  const before = parent.shown ?? new Map();
  const after = new Map();
  const ids = identities(views);
  views.forEach((view, index) => {
    const node = before.get(ids[index]);
    after.set(ids[index], node ? update(node, view) : create(view, parent));
  });
  for (const [id, node] of before) if (!after.has(id)) node.remove();
  let next = parent.firstChild;
  for (const node of after.values()) {
    if (node === next) next = next.nextSibling;
    else if (before.size && node.contains(document.activeElement)) next = passOver(parent, next, node);
    else parent.insertBefore(node, next);
  }
  parent.shown = after;
}

// Moving an element blurs it, so the siblings in the focused one's way are moved behind it instead.
function passOver(parent, next, focused) {
  const behind = focused.nextSibling;
  while (next !== focused) {
    const moved = next;
    next = next.nextSibling;
    parent.insertBefore(moved, behind);
  }
  return focused.nextSibling;
}

function create(view, parent) {
  if (!view.isView) return document.createTextNode(view);
  const inSvg = view.tag === "svg" || parent.namespaceURI === SVG;
  const element = update(inSvg ? document.createElementNS(SVG, view.tag) : document.createElement(view.tag), view);
  if (view.props.mounted) queueMicrotask(() => view.props.mounted(element));
  return element;
}

function update(node, view) {
  if (!view.isView) {
    if (node.data !== view) node.data = view;
    return node;
  }
  if (node.view === view) return node;
  const old = node.view?.props ?? NOTHING;
  if (view.className !== (node.view?.className ?? "")) node.setAttribute("class", view.className);
  node.view = view;
  if (view.children.length || node.shown) patchChildren(node, view.children);
  for (const name in old) if (!(name in view.props)) setProp(node, name, undefined, old[name]);
  for (const name in view.props) if (view.props[name] !== old[name]) setProp(node, name, view.props[name], old[name]);
  return node;
}

function dispatch(event) {
  this.view.props[`on${event.type}`]?.(event);
}

function setProp(element, name, value, old) {
  if (name === "key" || name === "class" || name === "mounted") return;
  if (name.startsWith("on")) element.addEventListener(name.slice(2), dispatch);
  else if (name === "vars") {
    for (const key in value) if (value[key] !== old?.[key]) element.style.setProperty(`--${key}`, value[key]);
  } else if (name === "checked") element.checked = Boolean(value);
  else if (name === "value") {
    const beingTyped = element.tagName === "INPUT" && element === document.activeElement && element.value !== old;
    if (!beingTyped && (element.tagName !== "TEXTAREA" || element.value !== value)) element.value = value ?? "";
  } else if (value === undefined || value === null || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}
