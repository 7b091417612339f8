// Hash-consed terms, each of which stands for a set of texts: those that may follow what has been read.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "grammar/regex/numbering.h"
#include "grammar/regex/syntax.h"

namespace quire::grammar::regex {

using Term = int;

inline constexpr Term kNothing = 0;
inline constexpr Term kAnything = 1;

// A term has one of three forms, and these rules leave a pattern with finitely many.
struct Form {
  static constexpr int kEither = -1;  // `a` or `next`: an ascending list, in which `a` is no kEither.
  static constexpr int kUnless = -2;  // `next` but not `a`. `next` is neither a kEither nor a kUnless.

  // Otherwise the rest of a node, then `next`: a sequence from its child `a` on, or a repeat `a` to `b`
  // times.
  int node;
  int a;
  int b;
  Term next;
};

class Terms {
 public:
  Terms(const Syntax& syntax, Budget& budget);

  int size() const { return forms_.size(); }
  Form operator[](Term term) const;

  Term sequence(int node, int from, Term next);
  Term repeat(int node, int min, int max, Term next);
  Term either(std::span<const Term> terms);
  Term either(Term a, Term b);
  Term unless(Term term, Term forbidden);
  Term negation(Term forbidden) { return unless(kAnything, forbidden); }

  template <class Visit>
  void for_each_option(Term term, Visit visit) const {
    for (; (*this)[term].node == Form::kEither; term = (*this)[term].next) visit((*this)[term].a);
    if (term != kNothing) visit(term);
  }

 private:
  // Terms of one shape differ only in the counts of their repeats. One that covers another has more slack.
  struct Outline {
    int shape;
    std::int64_t slack;
  };

  Term make(Form form);
  bool is_repeat(Form form) const;
  bool covers(Term wide, Term narrow) const;
  bool absorb(Term& kept, Term other);
  void prune_options();

  const Syntax& syntax_;
  Budget& budget_;
  Numbering<4> forms_;
  Numbering<3> shapes_;
  std::vector<Outline> outlines_;  // By term.
  std::vector<Term> options_;      // Scratch of `either`.
};

}  // namespace quire::grammar::regex
