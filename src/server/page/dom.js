export const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes, so nothing that passes through here is parsed as HTML.
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// On a touch screen, the focus would raise a keyboard that no one asked for.
export function offerFocus(field) {
  if (!matchMedia("(pointer: coarse)").matches) field.focus();
}

export function fitHeight(textarea) {
  textarea.style.height = "";
  if (textarea.value) textarea.style.height = `${textarea.scrollHeight}px`;
}

// A textarea that grows with its text, and submits its form on Enter without Shift.
export function sendsOnEnter(textarea, onEscape) {
  textarea.addEventListener("input", () => fitHeight(textarea));
  textarea.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") onEscape();
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

export function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}
