// Builds the page's elements. Strings only ever become text nodes, never markup.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${id}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @param {number} share Of the room that it has, from 0 to 1. */
export function bar(share) {
  const filled = make("div", "bar");
  filled.style.width = `${100 * share}%`;
  return make("div", "", filled);
}

/**
 * Whether it is too long to read without an exponent.
 * @param {number} value
 */
export function isExtreme(value) {
  return value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e12);
}

/**
 * Three digits, or all of the whole part.
 * @param {number} value
 */
export function digits(value) {
  if (isExtreme(value)) return value.toLocaleString("en", { notation: "scientific", maximumSignificantDigits: 3 });
  const precision = Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", precision);
}

/** @param {unknown} trouble An error or a text. An empty one clears the notice. */
export function notify(trouble) {
  const notice = byId("notice", HTMLElement);
  notice.textContent = trouble instanceof Error ? trouble.message : String(trouble);
  notice.hidden = !trouble;
}
