// Elements are made here and nowhere else. Strings become text nodes, so nothing from a feed is read as HTML.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Text that is left alone while it stays the same keeps its selection, and is not announced again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function setChildren(node, children) {
  const same = children.length === node.children.length && children.every((child, i) => child.isEqualNode(node.children[i]));
  if (!same) node.replaceChildren(...children);
}
