// The small buttons beside messages and code.
import { element } from "./dom.js";

const CONFIRMATION_MS = 1500;

export function button(className, text, onClick) {
  const node = Object.assign(element("button", `small ${className}`, text), { type: "button" });
  node.addEventListener("click", onClick);
  return node;
}

// Browsers give navigator.clipboard only to HTTPS and localhost, and a server on a LAN is often neither.
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", fill);
  const copied = document.execCommand("copy");
  removeEventListener("copy", fill);
  return copied;
}

export function copyButton(title, text) {
  const node = button("copy", "Copy", async () => {
    node.textContent = (await copy(text())) ? "Copied" : "Not copied";
    setTimeout(() => (node.textContent = "Copy"), CONFIRMATION_MS);
  });
  return Object.assign(node, { title });
}
