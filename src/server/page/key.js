// The API key, and the dialog that asks for it.
import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

let key = recall("key");

export function keyHeaders() {
  // A header takes one byte for each character.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

const dialog = byId("key-dialog");
dialog.addEventListener("cancel", (event) => event.preventDefault()); // Nothing works without the key.
dialog.addEventListener("submit", () => remember("key", (key = byId("key").value.trim())));

export function askForKey() {
  if (!dialog.open) {
    byId("key-wrong").hidden = !key;
    byId("key").value = "";
    dialog.showModal();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
