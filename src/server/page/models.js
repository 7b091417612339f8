// The choice among the server's models. The chat and the live view both follow it.
import { byId } from "./dom.js";

const HOW_TO_CALL = {
  embed: "It makes embeddings. Send it texts with POST /v1/embeddings.",
  classify: "It scores texts. Call it with POST /v1/rerank, /score or /classify.",
};

const menu = byId("models");
let tasks = new Map(); // By name.

// Undefined until the server has answered. It then picks the first model that can chat.
export const chosenModel = () => menu.value || undefined;

function showChoice() {
  const task = tasks.get(menu.value);
  byId("no-chat").hidden = task === "generate";
  byId("scroller").hidden = byId("composer").hidden = task !== "generate";
  byId("how-to-call").textContent = HOW_TO_CALL[task] ?? "";
}

menu.addEventListener("change", showChoice);

// The list changes only if the server is restarted with other models.
export function listModels(states) {
  const listed = new Map(states.map(({ model, task }) => [model, task]));
  if (JSON.stringify([...listed]) === JSON.stringify([...tasks])) return;
  tasks = listed;
  // Without a value, an option would have its text with the spaces collapsed.
  menu.replaceChildren(...states.map(({ model }) => new Option(model, model)));
  menu.value = (states.find(({ task }) => task === "generate") ?? states[0]).model;
  menu.hidden = states.length === 1;
  byId("model").textContent = menu.value;
  showChoice();
}
