// The live view. It polls the server's totals, and takes rates from their differences.
import { fetchState } from "./api.js";
import { byId } from "./dom.js";
import { amount, duration, percent, whole } from "./format.js";
import { chosenModel, listModels, namesOf } from "./models.js";
import { drawPageMap } from "./page_map.js";
import { Plot, WINDOW_SECONDS } from "./plot.js";

const POLL_MS = 1000;
const RATE_POLLS = 3; // Prompts are counted in lumps, which a rate over one poll would show as spikes.

const rate = { format: amount, least: 10 };
const latency = { format: duration, least: 0.001, sparse: true };
const plots = [
  { title: "Generation", series: [{ key: "generated", unit: "tokens/s" }], ...rate },
  { title: "Prompts", series: [{ key: "prompted", unit: "tokens/s" }], ...rate },
  { title: "Between tokens", series: [{ key: "later", unit: "mean" }], ...latency },
  { title: "To first token", series: [{ key: "first", unit: "mean" }], ...latency },
  {
    title: "Queue",
    series: [
      { key: "running", unit: "running" },
      { key: "waiting", unit: "waiting" },
    ],
    format: whole,
    least: 2,
  },
].map((options) => new Plot(options));

// `recent` has the states before `now`, oldest first.
function sampleOf(now, recent) {
  const [oldest, before] = [recent[0], recent.at(-1)];
  const perSecond = (key) => (now[key] - oldest[key]) / (now.clock_seconds - oldest.clock_seconds);
  const mean = (key) => {
    const count = now[key].count - before[key].count;
    return count > 0 ? (now[key].seconds - before[key].seconds) / count : null;
  };
  return {
    time: now.clock_seconds,
    generated: perSecond("generated_tokens"),
    prompted: perSecond("prompt_tokens"),
    first: mean("first_token"),
    later: mean("later_token"),
    running: now.running,
    waiting: now.waiting,
  };
}

// A total that falls means that the server has been restarted.
const follows = (before, now) =>
  now.model === before.model &&
  now.clock_seconds > before.clock_seconds &&
  ["prompt_tokens", "generated_tokens"].every((key) => now[key] >= before[key]);

// Unchanged text is left alone, or it would lose its selection and be read aloud again.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function showConnection(state) {
  setText("connection", state);
  document.body.dataset.connection = state;
}

function showFacts(state) {
  setText("hit-rate", state.queried_tokens > 0 ? percent(state.hit_tokens / state.queried_tokens) : "–");
  setText("preemptions", amount(state.preemptions));
  setText("max-batch", whole(state.max_num_seqs));
  setText("context", whole(state.max_model_len));
}

async function nextTurn() {
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  await new Promise(requestAnimationFrame); // A hidden tab gets no frames, and so asks for nothing.
}

export async function watchEngine() {
  byId("plots").append(...plots.map((plot) => plot.node));
  let samples = [];
  let recent = [];
  for (; ; await nextTurn()) {
    const states = await fetchState().catch(() => null);
    showConnection(states ? "Live" : "Offline");
    if (!states) continue;
    listModels(states);
    const state = states.find((one) => namesOf(one).includes(chosenModel()));
    if (recent.length > 0 && !follows(recent.at(-1), state)) recent = [];
    samples = recent.length > 0 ? [...samples, sampleOf(state, recent)] : [];
    samples = samples.filter(({ time }) => time >= state.clock_seconds - WINDOW_SECONDS);
    recent = [...recent, state].slice(-RATE_POLLS);
    for (const plot of plots) plot.draw(samples);
    byId("cache").hidden = state.bins.length === 0; // An encoder has no KV cache.
    drawPageMap(state);
    showFacts(state);
  }
}
