// Brzozowski derivatives. What is left of a look-ahead travels with the term, as what may not follow.
#pragma once

#include <array>
#include <vector>

#include "grammar/regex/alphabet.h"
#include "grammar/regex/terms.h"

namespace quire::grammar::regex {

// What came before. kWord and kNewline are told from kOther only in a pattern that asks.
enum class Behind { kOther, kStart, kWord, kNewline };

// The next symbol, where the alphabet's size stands for the end of the text. Each question about it lowers
// `last`, so that all symbols up to `last` would have had the same answers.
struct Probe {
  Behind behind;
  Symbol symbol;
  Symbol last;

  bool is_in(const SymbolSet& set);
};

class Derivatives {
 public:
  Derivatives(const Syntax& syntax, const Alphabet& alphabet, Budget& budget);

  Term start() { return terms_.sequence(syntax_.root, 0, kAnything); }
  Probe probe(Behind behind, Symbol symbol) const { return {behind, symbol, alphabet_.size()}; }

  // What may follow the symbol. At the end of the text, that is kAnything or kNothing.
  Term derive(Term term, Probe& probe);
  Behind behind_after(Probe& probe) const;

 private:
  // A term's derivatives for all symbols are a row: a run of `pieces_`.
  struct Piece {
    Symbol last;
    Term derivative;
  };

  struct Row {
    int begin = 0;
    int end = 0;
  };

  Row row_of(Term term, Behind behind);
  Term compute(Term term, Probe& probe);

  // These push onto `found_` what may follow the symbol if the node consumes it, less `forbidden`. They
  // return what may not follow it if the node is to match the empty text: kAnything if it cannot.
  Term enter(int node, Term next, Term forbidden, Probe& probe);
  Term enter_sequence(int node, int from, Term next, Term forbidden, Probe& probe);
  Term enter_choice(int node, Term next, Term forbidden, Probe& probe);
  Term enter_repeat(int node, int min, int max, Term next, Term forbidden, Probe& probe);

  bool holds(Node::Kind assertion, Probe& probe) const;
  bool is_in(int set, Probe& probe) const;

  const Syntax& syntax_;
  const Alphabet& alphabet_;
  Budget& budget_;
  SymbolSet end_of_text_;
  Terms terms_;
  std::array<std::vector<Row>, 4> rows_;  // By Behind, then by term.
  std::vector<Piece> pieces_;
  std::vector<Piece> open_pieces_;  // A stack: of the rows that are being computed.
  std::vector<Term> found_;         // A stack: the options of the derivatives that are being computed.
};

}  // namespace quire::grammar::regex
