// Builds elements. A string always becomes a text node, so recorded text cannot become markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * An HTML element. A function among `attributes` is a listener, named like `onclick`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] or only its class
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

/**
 * An SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Sets styles, which the content security policy allows no attribute to do.
 * @param {HTMLElement} element
 * @param {Record<string, string>} styles
 */
export function styled(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, value);
  return element;
}

/**
 * Replaces the content of `parent`. The focus passes to the new element of the same `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const focused = document.activeElement;
  const key = parent.contains(focused) && focused?.getAttribute("data-key");
  parent.replaceChildren(add(new DocumentFragment(), children));
  if (key) refocus(parent, key);
}

/**
 * @param {Element} parent
 * @param {string} key the `data-key` of an element that had the focus, and was replaced
 */
export function refocus(parent, key) {
  const heir = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** Waits until nothing is being pressed. A control that is replaced meanwhile gets no click. */
export async function released() {
  while (document.querySelector(":active")) await new Promise((done) => setTimeout(done, 100));
}

/**
 * @template {ParentNode} P
 * @param {P} parent
 * @param {Child} child
 */
function add(parent, child) {
  if (Array.isArray(child)) child.forEach((one) => add(parent, one));
  else if (child) parent.append(child);
  return parent;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes | string} attributes
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || undefined } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  return add(element, children);
}
