// Token spans, and the box that shows a token's probability and its rivals: by pointer, touch or arrow keys.
import { byId, element } from "./dom.js";
import { percent } from "./format.js";

const GAP_PX = 8;

const box = byId("odds");
const tokensOf = new WeakMap();
let current = null;

// `tokens` are entries of a chunk's logprobs: several, if it took several to finish a character.
export function tokenSpan(text, tokens) {
  const span = element("span", "token", text);
  const logprob = tokens.reduce((sum, token) => sum + token.logprob, 0);
  span.style.setProperty("--doubt", ((1 - Math.exp(logprob)) ** 4).toFixed(2)); // Only the unlikely stand out.
  tokensOf.set(span, tokens);
  return span;
}

// An element for token spans, which is one stop for the Tab key.
export function tokenArea(label) {
  const area = element("div", "text");
  Object.assign(area, { tabIndex: 0, role: "group", ariaLabel: label, dir: "auto" });
  area.setAttribute("aria-describedby", "odds-help");
  area.addEventListener("keydown", (event) => walk(area, event));
  area.addEventListener("focus", () => area.matches(":focus-visible") && show(area.querySelector(".token")));
  area.addEventListener("blur", hideOdds);
  area.addEventListener("click", (event) => show(event.target.closest(".token")));
  // Not for what lies between tokens, or the box would flicker between lines.
  area.addEventListener("pointermove", (event) => isHover(event) && event.target.matches(".token") && show(event.target));
  area.addEventListener("pointerleave", (event) => isHover(event) && hideOdds());
  return area;
}

export const hideOdds = () => show(null);

const isHover = (event) => event.pointerType !== "touch";

function walk(area, event) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.target !== area) return; // A block of code scrolls with these keys.
  const spans = [...area.querySelectorAll(".token")];
  const from = spans.indexOf(current);
  const span = {
    ArrowRight: spans[from + 1] ?? spans.at(-1),
    ArrowLeft: spans.at(from < 0 ? -1 : Math.max(0, from - 1)),
    Home: spans[0],
    End: spans.at(-1),
  }[event.key];
  if (!span) return;
  event.preventDefault();
  span.scrollIntoView({ block: "nearest" });
  show(span);
}

function show(span) {
  if (span === current) return;
  current?.classList.remove("current");
  current = span;
  box.hidden = !span;
  if (!span) return;
  span.classList.add("current");
  box.replaceChildren(...tokensOf.get(span).map(table));
  place();
}

// Below the token if there is room, so that the text that led to it stays readable.
function place() {
  if (!current?.isConnected) return hideOdds(); // More text may have changed its Markdown.
  const token = [...current.getClientRects()].find((rect) => rect.width > 0) ?? current.getBoundingClientRect();
  const view = byId("scroller").getBoundingClientRect();
  const { offsetWidth: width, offsetHeight: height } = box;
  const within = (value, most) => Math.max(GAP_PX, Math.min(value, most - GAP_PX));
  const below = token.bottom + GAP_PX;
  const top = below + height + GAP_PX <= innerHeight ? below : token.top - height - GAP_PX;
  box.style.left = `${within(token.left + (token.width - width) / 2, innerWidth - width)}px`;
  box.style.top = `${within(top, innerHeight - height)}px`;
  box.classList.toggle("out-of-view", token.bottom < view.top || token.top > view.bottom);
}

function table(token) {
  const isTaken = (candidate) => candidate.token === token.token && candidate.logprob === token.logprob;
  const candidates = token.top_logprobs.some(isTaken) ? token.top_logprobs : [...token.top_logprobs, token];
  const rows = candidates.map((candidate) => {
    const share = Math.exp(candidate.logprob);
    const cells = [element("code", "", spelling(candidate)), element("span", "", percent(share))];
    const row = element("li", isTaken(candidate) ? "taken" : "", ...cells);
    row.style.setProperty("--share", `${share * 100}%`);
    return row;
  });
  return element("ol", "", ...rows);
}

// White space and control characters are made visible, and a part of a character is given in hexadecimal.
function spelling({ token, bytes }) {
  const hex = (byte) => byte.toString(16).toUpperCase().padStart(2, "0");
  if (String(new TextEncoder().encode(token)) !== String(bytes)) return `‹${bytes.map(hex).join(" ")}›`;
  return JSON.stringify(token).slice(1, -1).replace(/\\(["\\])/g, "$1").replaceAll(" ", "·");
}

byId("scroller").addEventListener("scroll", place, { capture: true });
addEventListener("resize", place);
addEventListener("keydown", (event) => event.key === "Escape" && hideOdds());
