// Finds the tokens behind an answer's text.
//
// The two do not come in step. A token can be a part of a character, text is held back while it may be the start of
// a marker, and some tokens (<think>, the end token, a leading space) never show as text.
export class TokenText {
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #partial = []; // Tokens that have not yet finished a character.
  #pieces = []; // {text, tokens} that split() is yet to hand out.

  add(token) {
    this.#partial.push(token);
    const text = this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true });
    if (text) this.#pieces.push({ text, tokens: this.#partial.splice(0) });
  }

  // Cuts the answer's next text into {text, tokens}. Text that no tokens spell comes back whole, with none.
  split(text) {
    const spelled = this.#pieces.map((piece) => piece.text).join("");
    const start = spelled.startsWith(text) ? 0 : spelled.lastIndexOf(text);
    if (start < 0) return [{ text, tokens: [] }];
    this.#take(start);
    return this.#take(text.length);
  }

  #take(length) {
    const taken = [];
    while (length > 0) {
      const piece = this.#pieces[0];
      const text = piece.text.slice(0, length);
      taken.push({ text, tokens: piece.tokens });
      piece.text = piece.text.slice(length);
      if (!piece.text) this.#pieces.shift();
      length -= text.length;
    }
    return taken;
  }
}
