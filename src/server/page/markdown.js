// Markdown's blocks, after CommonMark, with GitHub's tables. HTML and link definitions stay text.
//
// The result is a tree whose nodes are {tag, children, attributes} and whose leaves are {from, to}: ranges of the
// source. So every character that is shown can be traced to the token that wrote it.
import { Excerpt } from "./excerpt.js";
import { highlight } from "./highlight.js";
import { parseInline } from "./markdown_inline.js";

const MAX_DEPTH = 16; // Of lists and quotes. Deeper ones stay text.
const MAX_COLUMNS = 64;

const FENCE = /^(`{3,}(?=[^`]*$)|~{3,})\s*([^]*)/;
const HEADING = /^(#{1,6})(?:[ \t]+|$)/;
const UNDERLINE = /^(?:=+|-+)$/;
const QUOTE = /^> ?/;
const ITEM = /^(?:[-+*]|(\d{1,9})[.)])(?=[ \t]|$)/;
const ALIGNMENT = /^(:?)-+(:?)$/;

const isRule = (text) => /^(?:-{3,}|\*{3,}|_{3,})$/.test(text.replace(/[ \t]/g, ""));

// A line, or what is left of it inside a list or a quote.
class Line {
  constructor(text, at, newlineAt) {
    Object.assign(this, { text, at, newlineAt });
    const [spaces] = /^[ \t]*/.exec(text);
    this.indent = spaces.replace(/ {0,3}\t/g, "    ").length;
    this.body = text.slice(spaces.length);
  }

  // Without the indentation and `count` more characters.
  after(count) {
    return this.#skip(this.text.length - this.body.length + count);
  }

  dedent(columns) {
    let count = 0;
    for (let column = 0; column < Math.min(columns, this.indent); ++count) {
      column += this.text[count] === "\t" ? 4 - (column % 4) : 1;
    }
    return this.#skip(count);
  }

  match(pattern) {
    return this.indent < 4 ? pattern.exec(this.body.trimEnd()) : null;
  }

  get isRule() {
    return this.indent < 4 && isRule(this.body);
  }

  get startsBlock() {
    return this.isRule || [FENCE, HEADING, QUOTE, ITEM].some((pattern) => this.match(pattern));
  }

  #skip(count) {
    return new Line(this.text.slice(count), this.at + count, this.newlineAt);
  }
}

const inline = (lines) => parseInline(Excerpt.of(lines.map((line) => line.after(0))).trim());

// `info` is what follows the fence: a language, and perhaps more.
function codeBlock(lines, info = "") {
  return { tag: "pre", info, children: highlight(Excerpt.of(lines), /^[\w+]*/.exec(info)[0]) };
}

function cellsOf(line) {
  const row = Excerpt.of([line]).trim();
  const bars = [...row.text.matchAll(/(?<!\\)\|/g)].map((bar) => bar.index);
  const edges = [...(bars[0] === 0 ? [] : [-1]), ...bars];
  if (bars.at(-1) !== row.text.length - 1) edges.push(row.text.length);
  return edges.slice(1).map((end, index) => row.slice(edges[index] + 1, end).trim().without(/\\(?=\|)/g));
}

// Each of the methods that is named for a block reads one, or returns nothing if none starts at this line.
class BlockReader {
  #lines;
  #depth;
  #next = 0;

  constructor(lines, depth) {
    this.#lines = lines;
    this.#depth = depth;
  }

  readAll() {
    const blocks = [];
    for (this.#skipBlanks(); this.#line; this.#skipBlanks()) {
      const { at } = this.#line;
      const block =
        this.#indentedCode() ?? this.#fencedCode() ?? this.#heading() ?? this.#rule() ??
        this.#quote() ?? this.#list() ?? this.#table() ?? this.#paragraph();
      blocks.push({ ...block, at });
    }
    return blocks;
  }

  get #line() {
    return this.#lines[this.#next];
  }

  #take() {
    return this.#lines[this.#next++];
  }

  #takeWhile(holds) {
    const taken = [];
    while (this.#line && holds(this.#line, taken.at(-1))) taken.push(this.#take());
    return taken;
  }

  #skipBlanks() {
    this.#takeWhile((line) => !line.body);
  }

  #nested(lines) {
    return new BlockReader(lines, this.#depth + 1).readAll();
  }

  #indentedCode() {
    if (this.#line.indent < 4) return;
    const lines = this.#takeWhile((line) => line.indent >= 4 || !line.body);
    return codeBlock(lines.slice(0, lines.findLastIndex((line) => line.body) + 1).map((line) => line.dedent(4)));
  }

  #fencedCode() {
    const [, fence, info] = this.#line.match(FENCE) ?? [];
    if (!fence) return;
    const { indent } = this.#take();
    const lines = this.#takeWhile((line) => !line.match(/^(?:`+|~+)$/)?.[0].startsWith(fence));
    this.#take();
    return codeBlock(lines.map((line) => line.dedent(indent)), info);
  }

  #heading() {
    const [marker, hashes] = this.#line.match(HEADING) ?? [];
    if (!marker) return;
    const title = Excerpt.of([this.#take().after(marker.length)]).trim();
    return { tag: `h${hashes.length}`, children: parseInline(title.without(/(?<=^|\s)#+$/g).trim()) };
  }

  #rule() {
    if (!this.#line.isRule) return;
    this.#take();
    return { tag: "hr", children: [] };
  }

  // A paragraph goes on in a line that lacks its container's marker or indentation.
  #isLazy(line, before) {
    return Boolean(line.body && before.body) && !line.startsBlock && !FENCE.test(before.body);
  }

  #quote() {
    if (!this.#line.match(QUOTE) || this.#depth === MAX_DEPTH) return;
    const inner = (line) => (line.match(QUOTE) ? line.after(line.match(QUOTE)[0].length) : line);
    const lines = this.#takeWhile((line, before) => line.match(QUOTE) || this.#isLazy(line, inner(before)));
    return { tag: "blockquote", children: this.#nested(lines.map(inner)) };
  }

  #list() {
    const [marker, number] = this.#line.match(ITEM) ?? [];
    if (!marker || this.#depth === MAX_DEPTH) return;
    const children = [];
    while (this.#line?.match(ITEM)?.[0].endsWith(marker.at(-1)) && !this.#line.isRule) children.push(this.#item());
    return number ? { tag: "ol", attributes: { start: Number(number) }, children } : { tag: "ul", children };
  }

  #item() {
    const opening = this.#take();
    const width = opening.match(ITEM)[0].length;
    const rest = opening.after(width);
    const gap = rest.body && rest.indent <= 4 ? rest.indent : 1;
    const indent = opening.indent + width + gap;
    const isInside = (line, before) => !line.body || line.indent >= indent || this.#isLazy(line, before ?? rest);
    const lines = this.#takeWhile(isInside).map((line) => line.dedent(indent));
    return { tag: "li", children: this.#nested([rest.dedent(gap), ...lines]) };
  }

  // Those of the table whose header is this line, if it is one.
  #alignments() {
    const rule = this.#lines[this.#next + 1];
    if (!rule?.match(/^[-|: \t]+$/) || ![this.#line, rule].every((line) => line.body.includes("|"))) return;
    const marks = cellsOf(rule).map((cell) => ALIGNMENT.exec(cell.text));
    if (!marks.length || marks.length > MAX_COLUMNS || marks.includes(null)) return;
    if (marks.length !== cellsOf(this.#line).length) return;
    return marks.map(([, left, right]) => (right ? (left ? "center" : "right") : "start"));
  }

  // A row keeps any cells that it has beyond the header's, which GitHub would drop.
  #table() {
    const alignments = this.#alignments();
    if (!alignments) return;
    const row = (line, tag) => {
      const cells = cellsOf(line).map(parseInline);
      while (cells.length < alignments.length) cells.push([]);
      const attributes = (index) => ({ class: alignments[index] ?? "start" });
      return { tag: "tr", children: cells.map((children, index) => ({ tag, attributes: attributes(index), children })) };
    };
    const header = row(this.#take(), "th");
    this.#take();
    const rows = this.#takeWhile((line) => line.body && !line.startsBlock).map((line) => row(line, "td"));
    return { tag: "table", children: [header, ...rows] };
  }

  #paragraph() {
    // A year at the start of a line does not begin a list, nor does a lone dash.
    const isText = (line) => {
      const [marker, number = "1"] = line.match(ITEM) ?? [];
      return marker ? (Number(number) !== 1 || !line.after(marker.length).body) : !line.startsBlock;
    };
    const goesOn = (line) => line.body && isText(line) && !line.match(UNDERLINE) && !this.#alignments();
    const children = inline([this.#take(), ...this.#takeWhile(goesOn)]);
    if (!this.#line?.match(UNDERLINE)) return { tag: "p", children };
    return { tag: this.#take().body.startsWith("=") ? "h1" : "h2", children };
  }
}

// The blocks of `source` from the line that starts at `from`. Each has `at`, where its own first line starts.
export function parseMarkdown(source, from = 0) {
  const lines = [];
  for (const text of source.slice(from).replace(/\n$/, "").split("\n")) {
    lines.push(new Line(text.replace(/\r$/, ""), from, from + text.length));
    from += text.length + 1;
  }
  return new BlockReader(lines, 0).readAll();
}
