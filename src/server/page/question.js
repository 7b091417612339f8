// One message of the user, and the form that edits it.
import { button, copyButton } from "./buttons.js";
import { element, fitHeight, sendsOnEnter } from "./dom.js";

export class Question {
  #bubble;
  #edit = button("edit", "Edit", () => this.#openEditor());
  #editor = null;
  #onEdited;

  // `onEdited` is given the new text. The editor stays open, so that a refused text is not lost.
  constructor(text, onEdited) {
    this.text = text;
    this.#onEdited = onEdited;
    this.#bubble = Object.assign(element("p", "question", text), { dir: "auto" });
    const footer = element("footer", "", copyButton("Copy the message", () => text), this.#edit);
    this.node = element("article", "asked", this.#bubble, footer);
  }

  #openEditor() {
    const input = Object.assign(element("textarea", ""), { value: this.text, rows: 1, dir: "auto", ariaLabel: "Edited message" });
    const actions = element(
      "p",
      "",
      element("span", "", "Sending replaces all that follows."),
      button("cancel", "Cancel", () => this.#closeEditor()),
      element("button", "small primary", "Send"),
    );
    this.#editor = element("form", "editor card", input, actions);
    this.#editor.addEventListener("submit", (event) => {
      event.preventDefault();
      if (input.value.trim()) this.#onEdited(input.value);
    });
    sendsOnEnter(input, () => this.#closeEditor());
    this.node.append(this.#editor);
    fitHeight(input);
    input.focus();
  }

  #closeEditor() {
    this.#editor.remove();
    this.#edit.focus();
  }
}
