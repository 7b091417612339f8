#include <algorithm>
#include <initializer_list>
#include <utility>

#include "text/jinja/expression_parser.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/template.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::vector<Lexeme> lexemes, int& line) : ExpressionParser(std::move(lexemes), line) {}

  // The statements up to a tag with one of the names in `ends`, whose name is left to read. With no
  // names, up to the end of the template.
  Block block_until(std::initializer_list<std::string_view> ends) {
    const Nested nested(depth_, kMaxNesting);
    Block block;
    while (peek().kind != Lexeme::kEnd) {
      const Lexeme& lexeme = advance();
      if (lexeme.kind == Lexeme::kText) {
        block.push_back({Statement::kPrint});
        block.back().expressions.push_back(constant(Value::literal(lexeme.text)));
        continue;
      }
      if (lexeme.kind == Lexeme::kOpenPrint) {
        block.push_back({Statement::kPrint});
        block.back().expressions.push_back(tuple_of(&ExpressionParser::expression));
      } else if (std::ranges::any_of(ends, [&](std::string_view name) { return at(name); })) {
        return block;
      } else {
        block.push_back(statement());
      }
      close_tag();
    }
    if (ends.size() > 0) unexpected(excerpt(*std::rbegin(ends)));
    return block;
  }

 private:
  void close_tag() { expect(Lexeme::kClose, "the end of the tag"); }

  Block body_until(std::initializer_list<std::string_view> ends) {
    accept(":");
    close_tag();
    return block_until(ends);
  }

  // A body that is rendered to a string, which `break` and `continue` cannot leave.
  Block captured_body(std::string_view end) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Block body = body_until({end});
    advance();
    in_loop_ = was_in_loop;
    return body;
  }

  // From the first tag's name up to the last tag's end.
  Statement statement() {
    const std::string& name = expect(Lexeme::kName, "a tag's name");
    if (name == "if") return branches();
    if (name == "for") return loop();
    if (name == "set") return assignment();
    if (name == "macro") return macro();
    if (name == "filter" || name == "generation") {
      Statement print{Statement::kPrint};
      Expression text = named(Expression::kBlockText, "");
      print.expressions.push_back(filters(name == "filter" ? filter(std::move(text)) : std::move(text)));
      print.blocks.push_back(captured_body("end" + name));
      return print;
    }
    if (name == "break" || name == "continue") {
      if (!in_loop_) fail("'{}' is supported only directly in a loop", name);
      return {name == "break" ? Statement::kBreak : Statement::kContinue};
    }
    fail(
        "the tag {} is out of place or not supported (supported: break, continue, filter, for, generation, "
        "if, macro, raw, set)",
        excerpt(name));
  }

  Expression filters(Expression subject) {
    while (accept("|")) subject = filter(std::move(subject));
    return subject;
  }

  Statement branches() {
    Statement result{Statement::kIf};
    do {
      result.expressions.push_back(tuple_of(&ExpressionParser::disjunction));
      result.blocks.push_back(body_until({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) result.blocks.push_back(body_until({"endif"}));
    expect("endif");
    return result;
  }

  Statement loop() {
    Statement result{Statement::kFor};
    result.expressions.push_back(tuple_of(&ExpressionParser::target));
    expect("in");
    result.expressions.push_back(tuple_of(&ExpressionParser::disjunction));
    if (accept("if")) result.expressions.push_back(expression());
    if (accept("recursive")) fail("recursive loops are not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    result.blocks.push_back(body_until({"else", "endfor"}));
    in_loop_ = was_in_loop;
    result.blocks.push_back(accept("else") ? body_until({"endfor"}) : Block());
    expect("endfor");
    return result;
  }

  Statement assignment() {
    Statement result{Statement::kSet};
    Expression destination = tuple_of(&ExpressionParser::target);
    if (accept("=")) {
      result.expressions.push_back(tuple_of(&ExpressionParser::expression));
    } else {
      result.expressions.push_back(filters(named(Expression::kBlockText, "")));
      result.blocks.push_back(captured_body("endset"));
    }
    result.expressions.push_back(std::move(destination));
    return result;
  }

  Statement macro() {
    Statement result{Statement::kMacro};
    Expression signature = named(Expression::kCall, expect(Lexeme::kName, "a macro's name"));
    expect("(");
    while (!at(")")) {
      if (signature.operands.size() == kMaxArguments)
        fail("more parameters than the limit of {}", kMaxArguments);
      const std::string& name = expect(Lexeme::kName, "a parameter's name");
      adopt(signature,
            node(Expression::kKeyword, name, accept("=") ? expression() : constant(Value::undefined(name))));
      if (!accept(",")) break;
    }
    expect(")");
    result.expressions.push_back(std::move(signature));
    const bool was_in_macro = std::exchange(in_macro_, true);
    result.blocks.push_back(captured_body("endmacro"));
    in_macro_ = was_in_macro;
    return result;
  }

  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) {
  if (source.size() > kMaxSourceBytes) fail("longer than the limit of {} MiB", kMaxSourceBytes >> 20);
  require_utf8(source, "the template");
  start_counting();
  int line = 1;
  try {
    return StatementParser(lex(source, line), line).block_until({});
  } catch (const std::runtime_error& error) {
    fail("line {}: {}", line, error.what());
  }
}

}  // namespace quire::jinja
