#include <utility>

#include "checkpoint/weights.h"

namespace quire {
namespace {

class WithModule final : public Weights {
 public:
  WithModule(std::unique_ptr<Weights> model, std::string prefix, std::unique_ptr<Weights> module)
      : model_(std::move(model)), prefix_(std::move(prefix)), module_(std::move(module)) {}

  Tensor matrix(const std::string& name, int rows, int columns) override {
    return owner(name).matrix(own_name(name), rows, columns);
  }
  Tensor vector(const std::string& name, int length) override {
    return owner(name).vector(own_name(name), length);
  }
  Tensor stack(const std::string& name, int count, int rows, int columns) override {
    return model_->stack(name, count, rows, columns);
  }
  bool contains(const std::string& name) const override { return owner(name).contains(own_name(name)); }
  std::optional<ElementType> type_of(const std::string& name) const override {
    return owner(name).type_of(own_name(name));
  }
  std::optional<Scheme> scheme_of(const std::string& name) const override {
    return owner(name).scheme_of(own_name(name));
  }
  bool holds_apart(const std::string& one, const std::string& other) const override {
    return model_->holds_apart(one, other);
  }
  std::string where(const std::string& name) const override { return owner(name).where(own_name(name)); }
  ElementType main_type() const override { return model_->main_type(); }
  std::string_view quant_method() const override { return model_->quant_method(); }

  std::vector<std::string> unread() const override {
    std::vector<std::string> names = model_->unread();
    for (const std::string& name : module_->unread()) names.push_back(prefix_ + name);
    return names;
  }
  std::string identity() const override { return model_->identity() + module_->identity(); }

 private:
  Weights& owner(const std::string& name) const { return name.starts_with(prefix_) ? *module_ : *model_; }
  std::string own_name(const std::string& name) const {
    return name.starts_with(prefix_) ? name.substr(prefix_.size()) : name;
  }

  std::unique_ptr<Weights> model_;
  std::string prefix_;
  std::unique_ptr<Weights> module_;
};

}  // namespace

std::unique_ptr<Weights> with_module(std::unique_ptr<Weights> model, std::string prefix,
                                     std::unique_ptr<Weights> module) {
  return std::make_unique<WithModule>(std::move(model), std::move(prefix), std::move(module));
}

}  // namespace quire
