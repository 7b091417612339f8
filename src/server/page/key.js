// The API key, and the dialog that asks for it.
import { byId } from "./dom.js";

// Servers behind one proxy share an origin, but not a key.
const STORED_AS = `quire-key:${location.pathname}`;

export function keyHeaders() {
  const key = sessionStorage.getItem(STORED_AS);
  // A header takes one byte for each character.
  return key ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}` } : {};
}

const dialog = byId("key-dialog");
dialog.addEventListener("cancel", (event) => event.preventDefault()); // Nothing works without the key.
dialog.addEventListener("submit", () => sessionStorage.setItem(STORED_AS, byId("key").value.trim()));

export function askForKey() {
  if (!dialog.open) {
    byId("key-wrong").hidden = !sessionStorage.getItem(STORED_AS);
    byId("key").value = "";
    dialog.showModal();
  }
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}
