// The conversation and its composer.
import { Answer } from "./answer.js";
import { streamChat } from "./api.js";
import { byId, fitHeight, offerFocus, sendsOnEnter } from "./dom.js";
import { chosenModel, hasSeveralModels } from "./models.js";
import { hideOdds } from "./odds.js";
import { Question } from "./question.js";
import { onMarkdownToggled, samplingFields, systemMessages } from "./settings.js";
import { recall, remember } from "./storage.js";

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

let turns = []; // {question, answer}
let running = null; // The AbortController of the answer that is being written.
let following = true; // Whether the view keeps to the end of the log.

// `makeAnswer` is given what its Retry button does.
function makeTurn(text, index, makeAnswer) {
  return { question: new Question(text, (edited) => ask(edited, index)), answer: makeAnswer(() => ask(text, index)) };
}

function showTurns(next) {
  const nodes = next.flatMap(({ question, answer }) => [question.node, answer.node]);
  const shown = new Set(nodes);
  for (const node of [...log.children]) if (!shown.has(node)) node.remove();
  log.append(...nodes.slice(log.childElementCount));
  turns = next;
  hideOdds();
}

// Makes `text` the question of the turn `index`, in place of any turns from there on. If the server refuses it,
// they come back.
async function ask(text, index = turns.length) {
  if (running || !composer.reportValidity()) return;
  const before = turns;
  const earlier = turns.slice(0, index);
  const model = chosenModel();
  const turn = makeTurn(text, index, (onRetry) => new Answer(onRetry, hasSeveralModels() && model));
  const history = earlier.flatMap(({ question, answer }) => [
    { role: "user", content: question.text },
    { role: "assistant", content: answer.text },
  ]);
  const messages = [...systemMessages(), ...history, { role: "user", content: text }];
  setRunning(new AbortController());
  showTurns([...earlier, turn]);
  showRefusal("");
  following = true;
  scroller.scrollTop = scroller.scrollHeight;

  let failure;
  try {
    const fields = { model, messages, ...samplingFields(), ...REPORTING };
    for await (const chunk of streamChat(fields, running.signal)) turn.answer.add(chunk);
  } catch (error) {
    if (!running.signal.aborted) failure = error.message;
  }
  setRunning(null);

  if (failure && !turn.answer.started) {
    showTurns(before);
    // A new message goes back to where it can be changed and sent again.
    if (index === before.length) setInput(input.value ? `${text}\n${input.value}` : text);
    showRefusal(failure);
  } else {
    turn.answer.end(failure);
    save();
  }
}

// Browsers allow about 5 MB, of which the probabilities take some 500 bytes a token. So they are the first to go.
function save() {
  const saveWith = (tokensFrom) => {
    const saved = turns.map(({ question, answer }, index) => [question.text, answer.save(index >= tokensFrom)]);
    return remember("chat", { turns: saved, draft: input.value });
  };
  if ([0, turns.length - 1, turns.length].some(saveWith)) return;
  showRefusal("The browser has no room for this conversation, so a reload will clear it.");
}

function restore() {
  const { turns: saved = [], draft = "" } = recall("chat") ?? {};
  showTurns(saved.map(([text, answer], index) => makeTurn(text, index, (onRetry) => Answer.restore(answer, onRetry))));
  setInput(input.value || draft);
}

function setRunning(controller) {
  running = controller;
  const vanishing = running ? "#send, #starters *, .retry, .editor *" : "#stop";
  if (document.activeElement.matches(vanishing)) offerFocus(input);
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

function showRefusal(message) {
  Object.assign(byId("refusal"), { textContent: message, hidden: !message });
}

function setInput(text) {
  input.value = text;
  fitHeight(input);
}

function newChat() {
  running?.abort();
  showTurns([]);
  showRefusal("");
  save();
  offerFocus(input);
}

// The view follows a growing answer until the reader scrolls up, and again once they are back at the end.
function followLog() {
  let top = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 4;
    following = atEnd || (following && scroller.scrollTop >= top);
    top = scroller.scrollTop;
  });
  new ResizeObserver(() => following && scroller.scrollTo(0, scroller.scrollHeight)).observe(log);
}

export function startChat() {
  composer.addEventListener("submit", (event) => {
    event.preventDefault();
    const text = input.value;
    if (running || !text.trim()) return;
    setInput("");
    ask(text);
  });
  sendsOnEnter(input, () => running?.abort());
  for (const starter of byId("starters").children) starter.addEventListener("click", () => ask(starter.textContent));
  byId("stop").addEventListener("click", () => running?.abort());
  byId("new-chat").addEventListener("click", newChat);
  onMarkdownToggled(() => {
    hideOdds();
    for (const { answer } of turns) answer.redraw();
  });
  // Some browsers cut the stream before the page is hidden, which would be saved as a lost connection.
  addEventListener("beforeunload", () => running?.abort());
  addEventListener("pagehide", save);
  followLog();
  restore();
}
