// The sampling settings. A field that is left empty is not sent, so the model's own default holds.
import { byId, offerFocus } from "./dom.js";

const panel = byId("settings");
const toggle = byId("show-settings");

function setOpen(open) {
  panel.hidden = !open;
  toggle.ariaExpanded = open;
}

toggle.addEventListener("click", () => {
  setOpen(panel.hidden);
  if (!panel.hidden) offerFocus(panel.elements.system);
});
// The browser can only point at a bad field that is visible.
panel.addEventListener("invalid", () => setOpen(true), { capture: true });

const applyShade = () => byId("log").classList.toggle("shaded", byId("shade").checked);
byId("shade").addEventListener("change", applyShade);
applyShade();

export function systemMessages() {
  const content = panel.elements.system.value;
  return content.trim() ? [{ role: "system", content }] : [];
}

export function samplingFields() {
  const filled = [...panel.querySelectorAll("input[type=number]")].filter((input) => input.value !== "");
  return Object.fromEntries(filled.map((input) => [input.name, input.valueAsNumber]));
}
