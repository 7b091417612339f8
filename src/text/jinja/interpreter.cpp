#include <algorithm>
#include <utility>

#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/template.h"

namespace quire::jinja {
namespace {

// The template, each iteration of a loop, each macro call and each captured body has a scope. An `if` has
// none.
struct Scope {
  std::shared_ptr<const Scope> parent;
  std::vector<std::pair<std::string_view, Value>> variables;

  const Value* own(std::string_view name) const {
    spend_steps(1 + variables.size() / 8);
    const auto found =
        std::ranges::find(variables, name, [](const auto& variable) { return variable.first; });
    return found == variables.end() ? nullptr : &found->second;
  }

  void set(std::string_view name, Value value) {
    if (own(name)) std::erase_if(variables, [&](const auto& variable) { return variable.first == name; });
    variables.emplace_back(name, std::move(value));
  }
};

using ScopePointer = std::shared_ptr<Scope>;

ScopePointer scope_within(const ScopePointer& parent) { return std::make_shared<Scope>(Scope{parent}); }

class Interpreter {
 public:
  MarkedText run(const Block& block, const Entries& variables) {
    const auto scope = std::make_shared<Scope>();
    for (const auto& [name, value] : variables) scope->variables.emplace_back(name.as_string(), value);
    try {
      execute(block, scope);
    } catch (const Raised&) {
      throw;
    } catch (const std::runtime_error& error) {
      fail("chat template, line {}: {}", line_, error.what());
    }
    return std::move(output_);
  }

 private:
  enum Flow { kOnward, kBreak, kContinue };

  Flow execute(const Block& block, const ScopePointer& scope) {
    const Nested nested(depth_, kMaxEvaluationDepth);
    for (const Statement& statement : block) {
      if (const Flow flow = execute(statement, scope); flow != kOnward) return flow;
    }
    return kOnward;
  }

  Flow execute(const Statement& statement, const ScopePointer& scope) {
    spend_steps(1);
    switch (statement.kind) {
      case Statement::kPrint:
        append_text(output_, value_of(statement, scope));
        break;
      case Statement::kSet:
        store(statement.expressions[1], value_of(statement, scope), *scope);
        break;
      case Statement::kIf:
        for (std::size_t i = 0; i < statement.blocks.size(); ++i) {
          if (i == statement.expressions.size() || evaluate(statement.expressions[i], *scope).is_true()) {
            return execute(statement.blocks[i], scope);
          }
        }
        break;
      case Statement::kFor:
        return loop(statement, scope);
      case Statement::kMacro:
        define_macro(statement, scope);
        break;
      case Statement::kBreak:
        return kBreak;
      case Statement::kContinue:
        return kContinue;
    }
    return kOnward;
  }

  Value value_of(const Statement& statement, const ScopePointer& scope) {
    if (statement.blocks.empty()) return evaluate(statement.expressions[0], *scope);
    const ScopePointer inner = scope_within(scope);
    inner->set(kBlockTextName, capture(statement.blocks[0], inner));
    return evaluate(statement.expressions[0], *inner);
  }

  Value capture(const Block& body, const ScopePointer& scope) {
    MarkedText outer = std::exchange(output_, {});
    const Held held(outer.memory_bytes());
    execute(body, scope);
    return Value::string(std::exchange(output_, std::move(outer)));
  }

  void store(const Expression& target, const Value& value, Scope& scope) {
    if (target.kind == Expression::kVariable) {
      scope.set(target.name, value);
    } else if (target.kind == Expression::kAttribute) {
      Entries& members = evaluate(target.operands[0], scope).as_namespace();
      const std::size_t before = members.capacity();
      assign(members, target.constant, value);
      ++namespace_writes_;
      hold_bytes((members.capacity() - before) * sizeof(Entries::value_type));
    } else {
      const Items items = value.iterate();
      if (items.size() != target.operands.size()) {
        fail("cannot unpack {} values into {} names", items.size(), target.operands.size());
      }
      for (std::size_t i = 0; i < items.size(); ++i) store(target.operands[i], items[i], scope);
    }
  }

  // The items that a loop's `if` lets through.
  struct Selection {
    Value items;
    std::vector<std::size_t> places;  // Of each, among all.
    bool read_a_namespace = false;
  };

  Flow loop(const Statement& statement, const ScopePointer& scope) {
    const Expression& target = statement.expressions[0];
    const Value all = Value::sequence(evaluate(statement.expressions[1], *scope).iterate());
    Selection kept{all};
    if (statement.expressions.size() > 2) select_after(0, statement, all, scope, kept);

    // Jinja runs the `else` unless an iteration has reached the end of the body.
    bool has_finished_a_pass = false;
    for (std::size_t i = 0; i < kept.items.as_items().size(); ++i) {
      const ScopePointer pass = scope_within(scope);
      pass->set("loop", Value::loop(kept.items, i));
      store(target, kept.items.as_items()[i], *pass);
      const std::int64_t writes = namespace_writes_;
      const Flow flow = execute(statement.blocks[0], pass);
      if (flow == kBreak) break;
      has_finished_a_pass = has_finished_a_pass || flow == kOnward;
      // Jinja tests an item only when the loop reaches it.
      if (kept.read_a_namespace && namespace_writes_ != writes)
        select_after(i + 1, statement, all, scope, kept);
    }
    return has_finished_a_pass ? kOnward : execute(statement.blocks[1], scope_within(scope));
  }

  // Keeps the first `passes` of `kept`, and tests the items that follow them.
  void select_after(std::size_t passes, const Statement& statement, const Value& all,
                    const ScopePointer& scope, Selection& kept) {
    const Items& items = all.as_items();
    const std::int64_t reads = namespace_reads_;
    Scope inner{scope};
    kept.places.resize(passes);
    for (std::size_t place = passes == 0 ? 0 : kept.places.back() + 1; place < items.size(); ++place) {
      store(statement.expressions[0], items[place], inner);
      if (evaluate(statement.expressions[2], inner).is_true()) kept.places.push_back(place);
    }
    Items selected;
    for (const std::size_t place : kept.places) selected.push_back(items[place]);
    kept.items = Value::sequence(std::move(selected));
    kept.read_a_namespace = namespace_reads_ != reads;
  }

  // The scope holds the macro, so the macro must not own the scope.
  void define_macro(const Statement& macro, const ScopePointer& scope) {
    scope->set(macro.expressions[0].name,
               Value::function([this, &macro, home = std::weak_ptr(scope)](const Arguments& arguments) {
                 if (home.expired()) fail("calling a macro after its block has ended is not supported");
                 return call_macro(macro, arguments, scope_within(home.lock()));
               }));
  }

  Value call_macro(const Statement& macro, const Arguments& arguments, const ScopePointer& scope) {
    const Expression& signature = macro.expressions[0];
    const std::vector<Expression>& parameters = signature.operands;
    if (arguments.positional.size() > parameters.size()) {
      fail("the macro '{}' takes at most {} arguments", signature.name, parameters.size());
    }
    for (std::size_t i = 0; i < arguments.positional.size(); ++i) {
      scope->set(parameters[i].name, arguments.positional[i]);
    }
    for (const auto& [name, value] : arguments.named) {
      if (scope->own(name) || std::ranges::count(parameters, name, &Expression::name) == 0) {
        fail("unexpected argument '{}' to the macro '{}'", name, signature.name);
      }
      scope->set(name, value);
    }
    for (const Expression& parameter : parameters) {
      if (!scope->own(parameter.name)) scope->set(parameter.name, evaluate(parameter, *scope));
    }
    return capture(macro.blocks[0], scope);
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope; scope = scope->parent.get()) {
      const Value* value = scope->own(name);
      if (!value) continue;
      namespace_reads_ += value->is(Value::kNamespace);
      return *value;
    }
    return get_global(name, namespaces_);
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    const Nested nested(depth_, kMaxEvaluationDepth);
    line_ = expression.line;
    spend_steps(1);
    const auto operand = [&](std::size_t i) { return evaluate(expression.operands[i], scope); };
    switch (expression.kind) {
      case Expression::kConstant:
        return expression.constant;
      case Expression::kVariable:
        return look_up(expression.name, scope);
      case Expression::kBlockText:
        return look_up(kBlockTextName, scope);
      case Expression::kKeyword:
        return operand(0);
      case Expression::kConditional:
        return operand(operand(0).is_true() ? 1 : 2);
      case Expression::kAnd:
      case Expression::kOr: {
        Value left = operand(0);
        if (left.is_true() == (expression.kind == Expression::kOr)) return left;
        return operand(1);
      }
      case Expression::kComparisons:
        return Value::boolean(all_hold(expression, scope));
      case Expression::kCall:
      case Expression::kFilter:
      case Expression::kTest:
        return call(expression, scope);
      default: {
        Items operands;
        operands.reserve(expression.operands.size());
        for (const Expression& inner : expression.operands) operands.push_back(evaluate(inner, scope));
        line_ = expression.line;
        return combine(expression, std::move(operands));
      }
    }
  }

  static Value combine(const Expression& expression, Items operands) {
    switch (expression.kind) {
      case Expression::kList:
        return Value::sequence(std::move(operands));
      case Expression::kTuple:
        return Value::sequence(std::move(operands), SequenceKind::kTuple);
      case Expression::kDict: {
        Entries entries;
        for (std::size_t i = 0; i < operands.size(); i += 2) assign(entries, operands[i], operands[i + 1]);
        return Value::dict(std::move(entries));
      }
      case Expression::kAttribute:
        return get_attribute(operands[0], expression.constant);
      case Expression::kIndex:
        return get_item(operands[0], operands[1]);
      case Expression::kSlice:
        return get_slice(operands[0], operands[1], operands[2], operands[3]);
      case Expression::kUnary:
        return apply_unary(expression.name, operands[0]);
      default:
        return apply_binary(expression.name, operands[0], operands[1]);
    }
  }

  bool all_hold(const Expression& chain, const Scope& scope) {
    Value left = evaluate(chain.operands[0], scope);
    for (std::size_t i = 1; i < chain.operands.size(); ++i) {
      Value right = evaluate(chain.operands[i].operands[0], scope);
      if (!compare(chain.operands[i].name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value call(const Expression& expression, const Scope& scope) {
    const Value subject = evaluate(expression.operands[0], scope);
    Arguments arguments;
    for (std::size_t i = 1; i < expression.operands.size(); ++i) {
      const Expression& argument = expression.operands[i];
      if (argument.kind == Expression::kKeyword) {
        arguments.named.emplace_back(argument.name, evaluate(argument, scope));
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    line_ = expression.line;
    if (expression.kind == Expression::kCall) return subject.as_function()(arguments);
    if (expression.kind == Expression::kFilter) return apply_filter(expression.name, subject, arguments);
    return Value::boolean(apply_test(expression.name, subject, arguments));
  }

  static constexpr std::string_view kBlockTextName = "(block)";  // No template can spell it.

  MarkedText output_;
  std::deque<Entries> namespaces_;
  std::int64_t namespace_reads_ = 0, namespace_writes_ = 0;
  int line_ = 1;
  int depth_ = 0;
};

}  // namespace

MarkedText render(const Block& parsed, const std::function<Entries()>& variables) {
  start_counting();
  return Interpreter().run(parsed, variables());
}

}  // namespace quire::jinja
