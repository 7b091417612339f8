// The sampling settings. A field that is left empty is not sent, so the model's own default holds.
import { byId, offerFocus } from "./dom.js";
import { recall, remember } from "./storage.js";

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

const fields = [...panel.elements];
const valueName = (field) => (field.type === "checkbox" ? "checked" : "value");

const saved = recall("settings") ?? {};
for (const field of fields.filter(({ name }) => name in saved)) field[valueName(field)] = saved[field.name];
panel.addEventListener("input", () => {
  remember("settings", Object.fromEntries(fields.map((field) => [field.name, field[valueName(field)]])));
});

const applyShade = () => byId("log").classList.toggle("shaded", panel.elements.shade.checked);
panel.elements.shade.addEventListener("change", applyShade);
applyShade();

export const showsMarkdown = () => panel.elements.markdown.checked;
export const onMarkdownToggled = (listener) => panel.elements.markdown.addEventListener("change", listener);

export function systemMessages() {
  const content = panel.elements.system.value;
  return content.trim() ? [{ role: "system", content }] : [];
}

export function samplingFields() {
  const filled = [...panel.querySelectorAll("input[type=number]")].filter((input) => input.value !== "");
  return Object.fromEntries(filled.map((input) => [input.name, input.valueAsNumber]));
}
