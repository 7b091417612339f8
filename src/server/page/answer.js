// One answer of the model, as it streams in.
import { element } from "./dom.js";
import { amount, counted, duration, whole } from "./format.js";
import { tokenArea, tokenSpan } from "./odds.js";
import { TokenText } from "./token_text.js";

export class Answer {
  #tokenText = new TokenText();
  #reasoning = tokenArea("Reasoning");
  #fold = element("details", "reasoning", element("summary", "", "Reasoning"), this.#reasoning);
  #text = tokenArea("Answer");
  #sentMs = performance.now();
  #firstMs;
  #lastMs;
  #finishReason;
  #usage;

  node = element("article", "answer", this.#fold, this.#text);

  constructor() {
    this.#fold.hidden = true;
    this.node.ariaBusy = true;
  }

  get text() {
    return this.#text.textContent;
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
    if (reasoning) this.#fold.hidden = false;
    if (reasoning) this.#write(this.#reasoning, reasoning);
    if (content) this.#write(this.#text, content);
  }

  // `error` is the message of what cut the answer short, if anything did but the user.
  end(error) {
    this.node.ariaBusy = false;
    this.#text.hidden = !this.text;
    if (error) this.node.append(Object.assign(element("p", "error", error), { role: "alert" }));
    const figures = this.#figures().map((figure) => element("span", "", figure));
    const ending = this.#finishReason === "length" ? "Token limit reached" : !this.#finishReason && "Stopped";
    if (ending && !error) figures.unshift(element("strong", "", ending));
    this.node.append(element("footer", "", ...figures));
  }

  #write(area, text) {
    for (const piece of this.#tokenText.split(text)) {
      area.append(piece.tokens.length > 0 ? tokenSpan(piece.text, piece.tokens) : piece.text);
    }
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
    ].filter(Boolean);
  }
}
