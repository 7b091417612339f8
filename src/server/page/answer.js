// One answer of the model, as it streams in or as it was saved.
import { button, copyButton } from "./buttons.js";
import { element } from "./dom.js";
import { amount, counted, duration, whole } from "./format.js";
import { RichText } from "./rich_text.js";
import { TokenText } from "./token_text.js";

export class Answer {
  #tokenText = new TokenText();
  #reasoning = new RichText("Reasoning");
  #fold = element("details", "reasoning", element("summary", "", "Reasoning"), this.#reasoning.node);
  #content = new RichText("Answer");
  #model;
  #onRetry;
  #sentMs = performance.now();
  #firstMs;
  #lastMs;
  #finishReason;
  #usage;
  #outcome; // {ending, figures, error}, once it has ended.

  node = element("article", "answer", this.#fold, this.#content.node);

  // `model` is named below the answer, if it is given.
  constructor(onRetry, model) {
    this.#onRetry = onRetry;
    this.#model = model;
    this.#fold.hidden = true;
    this.node.ariaBusy = true;
  }

  static restore({ reasoning, content, outcome }, onRetry) {
    const answer = new Answer(onRetry);
    answer.#write(answer.#reasoning, reasoning);
    answer.#write(answer.#content, content);
    answer.#show(outcome);
    return answer;
  }

  // For restore(). One that is still being written is saved as stopped.
  save(withTokens) {
    const pieces = (part) => (withTokens || !part.text ? part.pieces : [{ text: part.text, tokens: [] }]);
    return { reasoning: pieces(this.#reasoning), content: pieces(this.#content), outcome: this.#outcome ?? this.#sumUp() };
  }

  get text() {
    return this.#content.text;
  }

  get started() {
    return this.#firstMs !== undefined;
  }

  add(chunk) {
    this.#usage = chunk.usage ?? this.#usage;
    const [choice] = chunk.choices;
    if (!choice) return;
    this.#lastMs = performance.now();
    this.#firstMs ??= this.#lastMs;
    this.#finishReason = choice.finish_reason;
    for (const token of choice.logprobs?.content ?? []) this.#tokenText.add(token);
    const { reasoning, content } = choice.delta;
    if (reasoning) this.#write(this.#reasoning, this.#tokenText.split(reasoning));
    if (content) this.#write(this.#content, this.#tokenText.split(content));
  }

  // `error` is the message of what cut the answer short, if anything did but the user.
  end(error) {
    this.#show(this.#sumUp(error));
  }

  redraw() {
    this.#reasoning.redraw();
    this.#content.redraw();
  }

  #write(part, pieces) {
    for (const piece of pieces) part.append(piece);
    this.#fold.hidden = !this.#reasoning.text;
  }

  #show(outcome) {
    const { ending, figures, error } = (this.#outcome = outcome);
    this.#reasoning.draw();
    this.#content.draw();
    this.node.ariaBusy = false;
    this.#content.node.hidden = !this.text;
    if (error) this.node.append(Object.assign(element("p", "error", error), { role: "alert" }));
    const parts = [
      ending && element("strong", "", ending),
      ...figures.map((figure) => element("span", "", figure)),
      this.text && copyButton("Copy the answer as Markdown", () => this.text),
      button("retry", "Retry", this.#onRetry),
    ];
    this.node.append(element("footer", "", ...parts.filter(Boolean)));
  }

  #sumUp(error) {
    const ending = this.#finishReason === "length" ? "Token limit reached" : !this.#finishReason && "Stopped";
    return { ending: !error && ending, figures: [...this.#figures(), this.#model].filter(Boolean), error };
  }

  #figures() {
    if (!this.#usage) return [];
    const { completion_tokens: tokens, prompt_tokens: prompt, prompt_tokens_details: details } = this.#usage;
    const seconds = (this.#lastMs - this.#firstMs) / 1000;
    return [
      counted(tokens, "token"),
      tokens > 1 && seconds > 0 && `${amount((tokens - 1) / seconds)} tokens/s`,
      `first after ${duration((this.#firstMs - this.#sentMs) / 1000)}`,
      details.cached_tokens > 0 && `${whole(details.cached_tokens)} of ${whole(prompt)} prompt tokens cached`,
    ];
  }
}
