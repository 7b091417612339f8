import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { watchEngine } from "./engine.js";

// A narrow screen shows one view at a time.
const viewButtons = [...byId("views").children];
for (const button of viewButtons) {
  button.addEventListener("click", () => {
    document.body.dataset.view = button.value;
    for (const other of viewButtons) other.ariaPressed = other === button;
  });
}

startChat();
watchEngine();
