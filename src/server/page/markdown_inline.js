// Markdown within a block: code, emphasis, links and escapes. See markdown.js for the tree that it gives.

const MAX_OPENERS = 32; // Bounds both the search for an opener and the depth of the tree.

const SPECIAL = /[\\`*_~[<$]|!\[|\bhttps?:\/\//g;
const ESCAPE = /\\[!-/:-@[-`{-~\n]/y;
const RUN = /`+|\*+|_+|~+/y;
const LABEL = String.raw`(?:[^[\]\\]|\\[^]|\[[^[\]]{0,99}\]){0,999}`;
const ADDRESS = String.raw`(?:[^\s()]|\([^\s()]{0,999}\)){1,2000}`;
const LINK = new RegExp(String.raw`(!?\[)(${LABEL})\]\((${ADDRESS})(?: +"[^"]{0,999}")?\)`, "y");
const BRACKETED_URL = /<((?:https?:\/\/|mailto:)[^\s<>]+)>/y;
const LETTERS = String.raw`\u00c0-\u052f`; // Accented, Greek and Cyrillic. In scripts without spaces, the sentence goes on.
const IN_URL = String.raw`[\w#-'*-;=?@~${LETTERS}]`;
const BARE_URL = new RegExp(String.raw`https?://(?:${IN_URL}|\(${IN_URL}*\))*(?:[a-z\d/=#${LETTERS}-]|\(${IN_URL}*\))`, "iy");
const FOLLOWED = /^(?:https?:\/\/|mailto:)/i; // No script, and no path of this server.
const MATH_ENDS = { "\\(": "\\)", "\\[": "\\]", $$: "$$" };
// $x$ or $ x $. Prices are no such pair, as a space or a digit stands beside the second sign.
const INLINE_MATH = /\$(?:(?!\s)[^$`\n]+(?<!\s)| [^$`\n]+ )\$(?!\d)/y;

const isSpace = (character = " ") => /\s/.test(character);
const isPunctuation = (character) => /[\p{P}\p{S}]/u.test(character);
// These scripts have no spaces, so CommonMark's rule for punctuation beside a marker would undo their emphasis.
const isUnspaced = (character) => /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}]/u.test(character);

// CommonMark's flanking: whether a run of markers clings to the text on its `inner` side.
const clings = (inner, outer) =>
  !isSpace(inner) && (!isPunctuation(inner) || isSpace(outer) || isPunctuation(outer) || isUnspaced(outer));

function pairs(opener, closer) {
  if (opener.marker !== closer.marker) return false;
  const isAmbiguous = opener.canClose || closer.canOpen; // Then comes CommonMark's rule of three.
  return !isAmbiguous || (opener.length + closer.length) % 3 !== 0 || closer.length % 3 === 0;
}

// Each of the methods that is named for a construct reads one and returns true, if one starts here.
class InlineReader {
  #excerpt;
  #text;
  #isInLink;
  #at = 0;
  #parts = []; // Nodes, and {start, end} for parts of the text.
  #openers = []; // The runs of markers among the parts that may yet be closed.
  #unclosed = new Set(); // The ends that the rest of the text is known to lack.

  constructor(excerpt, isInLink) {
    this.#excerpt = excerpt;
    this.#text = excerpt.text;
    this.#isInLink = isInLink;
  }

  readAll() {
    while (this.#at < this.#text.length) {
      const special = this.#match(SPECIAL);
      this.#keep((special?.index ?? this.#text.length) - this.#at);
      if (special && !(this.#math() || this.#escape() || this.#link() || this.#url() || this.#run())) this.#keep(1);
    }
    return this.#finish(this.#parts);
  }

  #match(pattern) {
    pattern.lastIndex = this.#at;
    return pattern.exec(this.#text);
  }

  #finish(parts) {
    return parts.flatMap((part) => (part.tag ? part : this.#excerpt.ranges(part.start, part.end)));
  }

  #keep(length) {
    this.#parts.push({ start: this.#at, end: (this.#at += length) });
    return true;
  }

  #add(node, length) {
    this.#parts.push(node);
    this.#at += length;
    return true;
  }

  // TeX is not typeset, but its backslashes and asterisks must survive.
  #math() {
    const [inline] = this.#match(INLINE_MATH) ?? [];
    if (inline) return this.#keep(inline.length);
    const closing = MATH_ENDS[this.#text.slice(this.#at, this.#at + 2)];
    if (!closing || this.#unclosed.has(closing)) return false;
    const end = this.#text.indexOf(closing, this.#at + 2);
    if (end < 0) this.#unclosed.add(closing);
    return end >= 0 && this.#keep(end + 2 - this.#at);
  }

  #escape() {
    if (!this.#match(ESCAPE)) return false;
    this.#at += 1;
    return this.#keep(1);
  }

  // An image becomes a link too, since loading it would tell another host what the model wrote.
  #link() {
    const [whole, opening, label, href] = (!this.#isInLink && this.#match(LINK)) || [];
    if (!label || !FOLLOWED.test(href)) return false;
    const start = this.#at + opening.length;
    const children = new InlineReader(this.#excerpt.slice(start, start + label.length), true).readAll();
    return this.#add({ tag: "a", attributes: { href }, children }, whole.length);
  }

  #url() {
    const [whole, href = whole] = (!this.#isInLink && (this.#match(BRACKETED_URL) ?? this.#match(BARE_URL))) || [];
    if (!whole) return false;
    const start = this.#at + whole.indexOf(href);
    const children = this.#excerpt.ranges(start, start + href.length);
    return this.#add({ tag: "a", attributes: { href }, children }, whole.length);
  }

  #run() {
    const [run] = this.#match(RUN) ?? [];
    if (!run) return false;
    if (run[0] === "`") return this.#code(run) || this.#keep(run.length);
    return (run[0] === "~" ? run.length === 2 : run.length <= 6) ? this.#emphasis(run) : this.#keep(run.length);
  }

  #code(run) {
    if (this.#unclosed.has(run)) return false;
    const closer = new RegExp(`(?<!\`)\`{${run.length}}(?!\`)`, "g");
    closer.lastIndex = this.#at + run.length;
    const end = closer.exec(this.#text)?.index;
    if (end === undefined) return !this.#unclosed.add(run);
    let code = this.#excerpt.slice(this.#at + run.length, end);
    if (code.text.startsWith(" ") && code.text.endsWith(" ") && code.text.trim()) code = code.slice(1, -1);
    return this.#add({ tag: "code", children: code.ranges() }, end + run.length - this.#at);
  }

  #emphasis({ 0: marker, length }) {
    const [before, after] = [this.#text[this.#at - 1], this.#text[this.#at + length]];
    const [left, right] = [clings(after, before), clings(before, after)];
    const canOpen = left && (marker !== "_" || !right || isPunctuation(before));
    const canClose = right && (marker !== "_" || !left || isPunctuation(after));
    const run = { start: this.#at, end: (this.#at += length), marker, length, canOpen, canClose };
    while (canClose && run.start < run.end && this.#close(run));
    this.#parts.push(run);
    if (canOpen && run.start < run.end) this.#openers = [...this.#openers.slice(1 - MAX_OPENERS), run];
    return true;
  }

  // Wraps what follows the nearest opener that fits, and uses up markers of both runs.
  #close(closer) {
    const index = this.#openers.findLastIndex((opener) => pairs(opener, closer));
    if (index < 0) return false;
    const opener = this.#openers[index];
    const used = Math.min(2, opener.end - opener.start, closer.end - closer.start);
    const children = this.#finish(this.#parts.splice(this.#parts.lastIndexOf(opener) + 1));
    this.#parts.push({ tag: closer.marker === "~" ? "s" : used === 2 ? "strong" : "em", children });
    opener.end -= used;
    closer.start += used;
    this.#openers.length = opener.start < opener.end ? index + 1 : index;
    return true;
  }
}

export const parseInline = (excerpt) => new InlineReader(excerpt, false).readAll();
