// The conversation and its composer.
import { Answer } from "./answer.js";
import { streamChat } from "./api.js";
import { byId, element, offerFocus } from "./dom.js";
import { chosenModel } from "./models.js";
import { hideOdds } from "./odds.js";
import { samplingFields, systemMessages } from "./settings.js";

const REPORTING = {
  logprobs: true,
  top_logprobs: 5,
  return_tokens_as_token_ids: false,
  stream_options: { include_usage: true, continuous_usage_stats: true }, // A stopped answer has its figures too.
};

const composer = byId("composer");
const input = byId("message");
const log = byId("log");
const scroller = byId("scroller");

let messages = [];
let running = null; // The AbortController of the answer that is being written.

async function ask(text) {
  const conversation = messages; // "New chat" may replace it meanwhile.
  const question = { role: "user", content: text };
  const bubble = Object.assign(element("p", "question", text), { dir: "auto" });
  const answer = new Answer();
  log.append(bubble, answer.node);
  scroller.scrollTop = scroller.scrollHeight;
  showRefusal("");
  setRunning(new AbortController());

  let failure;
  try {
    const fields = { messages: [...systemMessages(), ...conversation, question], ...samplingFields(), ...REPORTING };
    for await (const chunk of streamChat({ model: chosenModel(), ...fields }, running.signal)) answer.add(chunk);
  } catch (error) {
    if (!running.signal.aborted) failure = error.message;
  }
  setRunning(null);

  if (failure && !answer.started) {
    // The message goes back to where it can be changed and sent again.
    bubble.remove();
    answer.node.remove();
    setInput(input.value ? `${text}\n${input.value}` : text);
    showRefusal(failure);
  } else {
    answer.end(failure);
    conversation.push(question, { role: "assistant", content: answer.text });
  }
}

function setRunning(controller) {
  running = controller;
  if (document.activeElement.matches("#send, #stop, #starters *")) offerFocus(input); // These are about to vanish.
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function showRefusal(message) {
  Object.assign(byId("refusal"), { textContent: message, hidden: !message });
}

function setInput(text) {
  input.value = text;
  fitInput();
}

function fitInput() {
  input.style.height = "";
  if (input.value) input.style.height = `${input.scrollHeight}px`;
}

function newChat() {
  running?.abort();
  messages = [];
  log.replaceChildren();
  hideOdds();
  showRefusal("");
  offerFocus(input);
}

// The view follows a growing answer until the reader scrolls up, and again once they are back at the end.
function followLog() {
  let following = true;
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight)).observe(log);
  composer.addEventListener("submit", () => (following = true));
}

export function startChat() {
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = input.value;
    if (running || !text.trim()) return;
    setInput("");
    ask(text);
  });
  input.addEventListener("input", fitInput);
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing) running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    composer.requestSubmit();
  });
  for (const starter of byId("starters").children) {
    starter.addEventListener("click", () => {
      if (composer.reportValidity()) ask(starter.textContent);
    });
  }
  byId("stop").addEventListener("click", () => running?.abort());
  byId("new-chat").addEventListener("click", newChat);
  followLog();
}
