// A growing text, shown as Markdown or as it is, with a span for each token.
import { copyButton } from "./buttons.js";
import { element } from "./dom.js";
import { parseMarkdown } from "./markdown.js";
import { tokenArea, tokenSpan } from "./odds.js";
import { showsMarkdown } from "./settings.js";

const LINK_ATTRIBUTES = { target: "_blank", rel: "noreferrer" };

// A view is a node of markdown.js, or a leaf {text, tokens}. Once it is shown it has its DOM `node`, and a `holder`
// for its children.
function create(view) {
  if (!view.tag) {
    view.node = view.tokens.length > 0 ? tokenSpan(view.text, view.tokens) : new Text(view.text);
  } else if (view.tag === "pre") {
    view.holder = element("code", "");
    const caption = element("figcaption", "", view.info, copyButton("Copy code", () => view.holder.textContent));
    view.node = element("figure", "code", caption, element("pre", "", view.holder));
  } else {
    view.node = view.holder = document.createElement(view.tag);
    const attributes = { ...view.attributes, ...(view.tag === "a" && LINK_ATTRIBUTES) };
    for (const [name, value] of Object.entries(attributes)) view.node.setAttribute(name, value);
  }
}

const likeness = ({ tag, info, attributes }) => JSON.stringify([tag, info, attributes]);
const isAlike = (a, b) => (a.tag ? likeness(a) === likeness(b) : a.text === b.text && a.tokens === b.tokens);

// Turns the last children of `holder` from the views `old` into `views`. What has not changed stays in place, with
// any selection, hover or focus.
function patch(holder, old, views) {
  const changed = views.findIndex((view, index) => !old[index] || !isAlike(view, old[index]));
  const kept = changed < 0 ? views.length : changed;
  for (const view of old.slice(kept)) view.node.remove();
  views.forEach((view, index) => {
    if (index < kept) Object.assign(view, { node: old[index].node, holder: old[index].holder });
    else create(view);
    if (view.tag) patch(view.holder, index < kept ? old[index].children : [], view.children);
    if (index >= kept) holder.append(view.node);
  });
}

export class RichText {
  text = "";
  pieces = []; // {text, tokens}, which together spell the text.
  #starts = []; // Of each piece.
  #open = []; // The views that more text may change, which begin at #openFrom.
  #openFrom = 0;
  #frame = null;

  constructor(label) {
    this.node = tokenArea(label);
  }

  // It is shown with the next frame, or by draw().
  append(piece) {
    this.pieces.push(piece);
    this.#starts.push(this.text.length);
    this.text += piece.text;
    this.#frame ??= requestAnimationFrame(() => this.draw());
  }

  draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    const isMarkdown = showsMarkdown();
    const blocks = isMarkdown ? parseMarkdown(this.text, this.#openFrom) : [{ from: this.#openFrom, to: this.text.length }];
    const views = this.#views(blocks);
    this.node.classList.toggle("markdown", isMarkdown);
    patch(this.node, this.#open, views);
    // The last block may yet join the one before it, as "2" does when it becomes the item "2." of a list.
    this.#open = isMarkdown ? views.slice(-2) : [];
    this.#openFrom = isMarkdown ? (this.#open[0]?.at ?? 0) : this.text.length;
  }

  redraw() {
    this.node.replaceChildren();
    this.#open = [];
    this.#openFrom = 0;
    this.draw();
  }

  // Neighbouring ranges are joined first, so that a token is cut only where a marker is left out of it.
  #views(nodes) {
    const joined = [];
    for (const node of nodes) {
      if (!node.tag && joined.at(-1)?.to === node.from) joined.at(-1).to = node.to;
      else joined.push(node);
    }
    return joined.flatMap((node) => (node.tag ? { ...node, children: this.#views(node.children) } : this.#leaves(node)));
  }

  #leaves({ from, to }) {
    const leaves = [];
    for (let index = this.#pieceAt(from); this.#starts[index] < to && from < to; ++index) {
      const { text, tokens } = this.pieces[index];
      const start = this.#starts[index];
      leaves.push({ text: text.slice(Math.max(0, from - start), to - start), tokens });
    }
    return leaves;
  }

  #pieceAt(offset) {
    let [low, high] = [0, this.#starts.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.#starts[middle] <= offset) low = middle;
      else high = middle;
    }
    return low;
  }
}
