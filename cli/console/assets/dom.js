const SVG_TAGS = new Set(["svg", "path", "rect", "line"]);

/** Makes an element. A string child is always a text node: nothing in the console is parsed as HTML. */
export function h(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Number.POSITIVE_INFINITY).filter(isShown));
  return element;
}

const isShown = (value) => value !== undefined && value !== null && value !== false;

/** Gives `parent` these children, changing only what differs, so that focus, selection and typing survive a refresh. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

function patchChildren(live, wanted) {
  const children = [...wanted.childNodes];
  while (live.childNodes.length > children.length) live.lastChild.remove();
  for (const [index, child] of children.entries()) {
    const old = live.childNodes[index];
    if (!old) live.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old.isEqualNode(child)) continue;
    else if (old instanceof Text) old.data = child.data;
    else patchElement(old, child);
  }
}

function patchElement(live, wanted) {
  for (const name of live.getAttributeNames()) if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  patchChildren(live, wanted);
}
