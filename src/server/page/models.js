// The choice among the server's models and their adapters. The chat and the live view both follow it.
import { byId } from "./dom.js";
import { recall, remember } from "./storage.js";

const HOW_TO_CALL = {
  embed: "It makes embeddings. Send it texts with POST /v1/embeddings.",
  classify: "It scores texts. Call it with POST /v1/rerank, /score or /classify.",
};

const menu = byId("models");
let tasks = new Map(); // By name.

// Until the server has answered, it is the one chosen before the reload. With none, the server picks.
export const chosenModel = () => menu.value || (recall("model") ?? undefined);

export const hasSeveralModels = () => tasks.size > 1;

export const namesOf = (state) => [state.model, ...state.adapters];

function showChoice() {
  const task = tasks.get(menu.value);
  byId("no-chat").hidden = task === "generate";
  byId("scroller").hidden = byId("composer").hidden = task !== "generate";
  byId("how-to-call").textContent = HOW_TO_CALL[task] ?? "";
}

menu.addEventListener("change", () => {
  remember("model", menu.value);
  showChoice();
});

// The list changes when an adapter is loaded or unloaded, or the server is restarted with other models.
export function listModels(states) {
  const listed = new Map(states.flatMap((state) => namesOf(state).map((name) => [name, state.task])));
  if (JSON.stringify([...listed]) === JSON.stringify([...tasks])) return;
  tasks = listed;
  const chosen = chosenModel();
  // Without a value, an option would have its text with the spaces collapsed.
  menu.replaceChildren(...[...tasks.keys()].map((name) => new Option(name, name)));
  menu.value = tasks.has(chosen) ? chosen : (states.find(({ task }) => task === "generate") ?? states[0]).model;
  menu.hidden = !hasSeveralModels();
  byId("model").textContent = menu.value;
  showChoice();
}
