// Text that was put together from parts of a source, and knows where each of its characters came from.
export class Excerpt {
  #offsets;

  constructor(text, offsets) {
    this.text = text;
    this.#offsets = offsets;
  }

  // Each line is {text, at, newlineAt}.
  static of(lines) {
    const offsets = [];
    for (const { text, at, newlineAt } of lines) {
      for (let index = 0; index < text.length; ++index) offsets.push(at + index);
      offsets.push(newlineAt);
    }
    offsets.pop();
    return new Excerpt(lines.map((line) => line.text).join("\n"), offsets);
  }

  slice(start, end) {
    return new Excerpt(this.text.slice(start, end), this.#offsets.slice(start, end));
  }

  trim() {
    return this.slice(this.text.length - this.text.trimStart().length, this.text.trimEnd().length);
  }

  // `pattern` must be global.
  without(pattern) {
    const offsets = [...this.#offsets];
    const text = this.text.replace(pattern, (found, index) => {
      offsets.fill(-1, index, index + found.length);
      return "";
    });
    return new Excerpt(text, offsets.filter((offset) => offset >= 0));
  }

  // The ranges {from, to} of the source that spell this part.
  ranges(start = 0, end = this.text.length) {
    const ranges = [];
    for (const offset of this.#offsets.slice(start, end)) {
      if (ranges.at(-1)?.to === offset) ranges.at(-1).to += 1;
      else ranges.push({ from: offset, to: offset + 1 });
    }
    return ranges;
  }
}
